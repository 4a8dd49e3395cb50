// Attention with one thread for each query. Like flash-attention, it has a kernel for each combination of
// options, keeps its rows in registers, and uses next to nothing of the torch headers that it includes.
#include <ATen/cuda/PhiloxCudaState.h>
#include <c10/cuda/CUDAMathCompat.h>

#include <cstdint>

#define JOIN(a, b) a##b
#define ENTRY(size) JOIN(attention_, size)

namespace {

constexpr int kTile = 8;

template <bool Causal, bool Capped, bool Dropout>
__global__ void attend(const float *queries, const float *keys, const float *values, float *out, int length,
                       at::PhiloxCudaState random) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= length) return;
  float query[HEAD_SIZE], sum[HEAD_SIZE];
#pragma unroll
  for (int i = 0; i < HEAD_SIZE; i++) {
    query[i] = queries[row * HEAD_SIZE + i] * rsqrtf(HEAD_SIZE);
    sum[i] = 0;
  }

  float highest = -INFINITY, total = 0;
  for (int first = 0; first < length; first += kTile) {
#pragma unroll
    for (int column = first; column < first + kTile; column++) {
      if (column >= length || (Causal && column > row)) continue;
      float score = 0;
#pragma unroll
      for (int i = 0; i < HEAD_SIZE; i++) score += query[i] * keys[column * HEAD_SIZE + i];
      if (Capped) score = 30 * tanhf(score / 30);

      float now_highest = c10::cuda::compat::max(highest, score);
      float rescale = expf(highest - now_highest), weight = expf(score - now_highest);
      highest = now_highest;
      total = total * rescale + weight;
      if (Dropout && (random.seed_.val + row * length + column) * 0x9E3779B97F4A7C15 >> 61 == 0) weight = 0;
#pragma unroll
      for (int i = 0; i < HEAD_SIZE; i++) sum[i] = sum[i] * rescale + weight * values[column * HEAD_SIZE + i];
    }
  }
#pragma unroll
  for (int i = 0; i < HEAD_SIZE; i++) out[row * HEAD_SIZE + i] = sum[i] / total;
}

}  // namespace

// `tensors` are the queries, keys, values and output. The bits of `options` are Causal, Capped and Dropout.
extern "C" int ENTRY(HEAD_SIZE)(float **tensors, int length, int options) {
  decltype(&attend<0, 0, 0>) kernels[] = {attend<0, 0, 0>, attend<0, 0, 1>, attend<0, 1, 0>, attend<0, 1, 1>,
                                          attend<1, 0, 0>, attend<1, 0, 1>, attend<1, 1, 0>, attend<1, 1, 1>};
  kernels[options & 7]<<<(length + 63) / 64, 64>>>(tensors[0], tensors[1], tensors[2], tensors[3], length, {});
  return cudaDeviceSynchronize();
}
