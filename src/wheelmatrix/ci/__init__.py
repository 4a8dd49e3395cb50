"""Commands that write files and plan nothing: a first matrix.yaml, and CI pipelines."""
