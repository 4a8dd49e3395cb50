"""Archs and their spellings, the tables of toolkits and GPUs, and the rule for which code runs where."""
