"""matrix.yaml becomes a typed model, and that a plan of cells and jobs."""
