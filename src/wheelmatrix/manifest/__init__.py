"""The manifest: its model, merging, comparing, and choosing a wheel."""
