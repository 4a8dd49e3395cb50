"""The static audit and the smoke tests."""
