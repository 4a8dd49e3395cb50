"""A release's manifest: its model, its evidence, and merging, comparing and checking it."""
