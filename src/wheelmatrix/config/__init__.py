"""From the text of matrix.yaml to its typed model, with every fault and its line."""
