# scikit-build-core, with several libraries that need one another.
package: llama-cpp-python==0.3.38
python: 3.12

builds:
  - cuda: 12.8
    archs: [sm_90]
    libraries: [cublas, nvml]

cmake:
  GGML_CUDA: ON
  GGML_NATIVE: OFF
