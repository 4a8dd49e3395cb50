#include <c10/macros/Macros.h>

__global__ void fill_kernel(float *values, float value) { values[threadIdx.x] = value; }

C10_EXPORT void fill(float *values, int count, float value) { fill_kernel<<<1, count>>>(values, value); }
