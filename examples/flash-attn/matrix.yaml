# Too large for one free runner: see docs/large-builds.md.
package: flash-attn==2.8.3
python: [3.11, 3.12, 3.13]
torch: [2.11, 2.13, 2.14.1]

builds:
  - cuda: 13.0
    archs: [sm_80, sm_90, sm_100, sm_120]

build-requires: [packaging, psutil]
libraries: [cublas, curand]
arch-flags: replace
env:
  FLASH_ATTENTION_FORCE_BUILD: "TRUE" # or it downloads a wheel
before-build:
  # The newer torches need C++20.
  - sed -i 's/-std=c++17/-std=c++20/g' {package}/setup.py
