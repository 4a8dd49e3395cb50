"""ELF files, CUDA fatbins and HIP bundles: read and slice. Bytes only."""
