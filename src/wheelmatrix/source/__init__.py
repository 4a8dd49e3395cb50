"""A user's project: fetching it, taking its snapshot, and reading what its files declare."""
