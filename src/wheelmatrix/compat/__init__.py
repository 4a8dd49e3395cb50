"""The one rule for a wheel against a machine."""
