# The example, as far as GitHub's own runners can build it: they have no ROCm.
package: ../examples/saxpy
python: [3.12, 3.13]

arch-sets:
  ampere: [sm_80, sm_86]
  hopper: 9.0+PTX

builds:
  - cuda: [12.8, 13.0]
    arch-sets: [ampere, hopper]
  - cpu: true

supports: [A100, RTX 4090, H100]
smoke:
  import: [saxpy]
