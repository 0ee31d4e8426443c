// Sums over a warp and over a block. Every thread gets the result.
#pragma once

#include <cuda_runtime.h>

constexpr int kWarpSize = 32;

__device__ inline float warp_sum(float value) {
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(0xffffffff, value, distance);
  }
  return value;
}

// The block must be made of whole warps.
__device__ inline float block_sum(float value) {
  __shared__ float per_warp[kWarpSize];
  const int lane = threadIdx.x % kWarpSize;
  const int warp = threadIdx.x / kWarpSize;
  const int warps = blockDim.x / kWarpSize;

  value = warp_sum(value);
  if (lane == 0) per_warp[warp] = value;
  __syncthreads();
  const float mine = lane < warps ? per_warp[lane] : 0.0f;
  __syncthreads();
  return warp_sum(mine);
}
