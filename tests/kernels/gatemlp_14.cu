#include <cuda_runtime.h>
#include <math.h>

constexpr int TILE = 16;

__global__ void gated_projection(const float* x, const float* w_gate, const float* w_up, float* mid,
                                 int tokens, int hidden, int inter) {
  __shared__ float xs[TILE][TILE];
  __shared__ float gs[TILE][TILE];
  __shared__ float us[TILE][TILE];
  const int tx = threadIdx.x, ty = threadIdx.y;
  const int row = blockIdx.y * TILE + ty;
  const int col = blockIdx.x * TILE + tx;
  const int steps = (hidden + TILE - 1) / TILE;
  float g = 0.0f, u = 0.0f;
  for (int s = 0; s < steps; ++s) {
    const int xc = s * TILE + tx;
    const int wr = s * TILE + ty;
    const bool inside = wr < hidden && col < inter;
    xs[ty][tx] = row < tokens && xc < hidden ? x[(size_t)row * hidden + xc] : 0.0f;
    gs[ty][tx] = inside ? w_gate[(size_t)wr * inter + col] : 0.0f;
    us[ty][tx] = inside ? w_up[(size_t)wr * inter + col] : 0.0f;
    __syncthreads();
    for (int p = 0; p < TILE; ++p) {
      g += xs[ty][p] * gs[p][tx];
      u += xs[ty][p] * us[p][tx];
    }
    __syncthreads();
  }
  if (row < tokens && col < inter) mid[(size_t)row * inter + col] = g / (1.0f + expf(-g)) * u;
}

__global__ void down_projection(const float* mid, const float* w_down, float* out, int tokens,
                                int hidden, int inter) {
  __shared__ float ms[TILE][TILE];
  __shared__ float ws[TILE][TILE];
  const int tx = threadIdx.x, ty = threadIdx.y;
  const int row = blockIdx.y * TILE + ty;
  const int col = blockIdx.x * TILE + tx;
  const int steps = (inter + TILE - 1) / TILE;
  float sum = 0.0f;
  for (int s = 0; s < steps; ++s) {
    const int mc = s * TILE + tx;
    const int wr = s * TILE + ty;
    ms[ty][tx] = row < tokens && mc < inter ? mid[(size_t)row * inter + mc] : 0.0f;
    ws[ty][tx] = wr < inter && col < hidden ? w_down[(size_t)wr * hidden + col] : 0.0f;
    __syncthreads();
    for (int p = 0; p < TILE; ++p) sum += ms[ty][p] * ws[p][tx];
  }
  if (row < tokens && col < hidden) out[(size_t)row * hidden + col] = sum;
}

extern "C" void gatemlp(const float* x, const float* w_gate, const float* w_up, const float* w_down,
                        float* out, int tokens, int hidden, int inter) {
  float* mid = nullptr;
  if (cudaMalloc(&mid, (size_t)tokens * inter * sizeof(float)) != cudaSuccess) return;
  const dim3 block(TILE, TILE);
  const dim3 grid_mid((inter + TILE - 1) / TILE, (tokens + TILE - 1) / TILE);
  const dim3 grid_out((hidden + TILE - 1) / TILE, (tokens + TILE - 1) / TILE);
  gated_projection<<<grid_mid, block>>>(x, w_gate, w_up, mid, tokens, hidden, inter);
  down_projection<<<grid_out, block>>>(mid, w_down, out, tokens, hidden, inter);
  cudaDeviceSynchronize();
  cudaFree(mid);
}
