"""The one reader of a user's project: fetching it, its snapshot, and what its files say."""
