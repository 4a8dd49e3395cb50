"""The manifest: its model, the evidence in it, and joining and comparing manifests."""
