// summed = x + residual, and out = rmsnorm(summed) * (1 + weight). Blocks stride over the rows.
#include <algorithm>

#include "reduce.cuh"

__global__ void add_rmsnorm_kernel(float* out, float* summed, float* inv_rms, const float* x,
                                   const float* residual, const float* weight, int rows, int width,
                                   float eps) {
  for (int row = blockIdx.x; row < rows; row += gridDim.x) {
    const size_t offset = static_cast<size_t>(row) * width;

    float squares = 0.0f;
    for (int col = threadIdx.x; col < width; col += blockDim.x) {
      const float value = x[offset + col] + residual[offset + col];
      summed[offset + col] = value;
      squares += value * value;
    }
    squares = block_sum(squares);

    const float factor = rsqrtf(squares / width + eps);
    if (threadIdx.x == 0) inv_rms[row] = factor;
    for (int col = threadIdx.x; col < width; col += blockDim.x) {
      out[offset + col] = summed[offset + col] * factor * (1.0f + weight[col]);
    }
  }
}

extern "C" void add_rmsnorm(float* out, float* summed, float* inv_rms, const float* x,
                            const float* residual, const float* weight, int rows, int width,
                            float eps) {
  const int warps = (width + kWarpSize - 1) / kWarpSize;
  const int threads = std::min(warps * kWarpSize, 256);
  const int blocks = std::min(rows, 128);
  add_rmsnorm_kernel<<<blocks, threads>>>(out, summed, inv_rms, x, residual, weight, rows, width,
                                          eps);
}
