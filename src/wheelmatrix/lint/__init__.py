"""Warnings about what a wheel holds. None of them fails a build, or changes a wheel."""
