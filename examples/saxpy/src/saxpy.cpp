// One source for CUDA, HIP and the CPU. It includes no Python header, so all Pythons share its object.
#include "saxpy.h"

#if defined(__HIP__)
#include <hip/hip_runtime.h>
#define GPU(name) hip##name
#define BACKEND "hip"
#elif defined(__CUDACC__)
#include <cuda_runtime.h>
#define GPU(name) cuda##name
#define BACKEND "cuda"
#else
#define BACKEND "cpu"
#endif

#ifdef GPU
__global__ void saxpy_kernel(float a, const float *x, float *y, size_t n) {
  size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + y[i];
}

static const char *saxpy_device(float a, const float *x, float *y, size_t n) {
  const size_t bytes = n * sizeof(float);
  float *both = nullptr;
  GPU(Error_t) status = GPU(Malloc)(reinterpret_cast<void **>(&both), 2 * bytes);
  if (status == GPU(Success)) status = GPU(Memcpy)(both, x, bytes, GPU(MemcpyHostToDevice));
  if (status == GPU(Success)) status = GPU(Memcpy)(both + n, y, bytes, GPU(MemcpyHostToDevice));
  if (status == GPU(Success)) {
    saxpy_kernel<<<(n + 255) / 256, 256>>>(a, both, both + n, n);
    status = GPU(GetLastError)();
  }
  if (status == GPU(Success)) status = GPU(Memcpy)(y, both + n, bytes, GPU(MemcpyDeviceToHost));
  (void)GPU(Free)(both);
  return status == GPU(Success) ? nullptr : GPU(GetErrorString)(status);
}
#else
static const char *saxpy_device(float, const float *, float *, size_t) {
  return "this is the CPU build";
}
#endif

const char *saxpy_backend(void) { return BACKEND; }

const char *saxpy(float a, const float *x, float *y, size_t n, int on_device) {
  if (on_device && n) return saxpy_device(a, x, y, n);
  for (size_t i = 0; i < n; i++) y[i] = a * x[i] + y[i];
  return nullptr;
}
