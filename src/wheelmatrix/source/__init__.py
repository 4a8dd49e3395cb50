"""Fetching, snapshotting and digesting the package to build."""
