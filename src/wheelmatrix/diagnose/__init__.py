"""A log becomes findings. The rules are data."""
