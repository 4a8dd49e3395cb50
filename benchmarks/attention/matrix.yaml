python: [3.11, 3.12, 3.13]
torch: [2.11, 2.13, 2.14.1] # PyPI has these for CUDA 13.0
engine: docker

arch-sets:
  ampere: [sm_80, sm_86]
  hopper: [sm_90]

builds:
  - cuda: 13.0
    arch-sets: [ampere, hopper]
