"""The static index, the compatibility page and uploads."""
