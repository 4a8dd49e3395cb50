"""Archs and their spellings, toolkit and GPU tables, and the one compatibility rule."""
