#include <cuda_runtime.h>
#include <math.h>

constexpr int THREADS = 256;

__device__ float activate(float z) { return z / (1.0f + __expf(-z)); }

__global__ void expand(const float* x, const float* w_gate, const float* w_up, float* mid,
                       int tokens, int hidden, int inter) {
  const int id = blockIdx.x * blockDim.x + threadIdx.x;
  if (id >= tokens * inter) return;
  const int t = id / inter;
  const int j = id % inter;
  float g = 0.0f, u = 0.0f;
  for (int i = 0; i < hidden; ++i) {
    const float value = x[t * hidden + i];
    g = fmaf(value, w_gate[i * inter + j], g);
    u = fmaf(value, w_up[i * inter + j], u);
  }
  mid[id] = activate(g) * u;
}

__global__ void contract(const float* mid, const float* w_down, float* out, int tokens, int hidden,
                         int inter) {
  const int id = blockIdx.x * blockDim.x + threadIdx.x;
  if (id >= tokens * hidden) return;
  const int t = id / hidden;
  const int i = id % hidden;
  float sum = 0.0f;
  for (int j = 0; j < inter; ++j) sum = fmaf(mid[t * inter + j], w_down[j * hidden + i], sum);
  out[id] = sum;
}

extern "C" void gatemlp(const float* x, const float* w_gate, const float* w_up, const float* w_down,
                        float* out, int tokens, int hidden, int inter) {
  float* mid = nullptr;
  if (cudaMalloc(&mid, (size_t)tokens * inter * sizeof(float)) != cudaSuccess) return;
  const int blocks_mid = (tokens * inter + THREADS - 1) / THREADS;
  const int blocks_out = tokens * hidden / THREADS;
  expand<<<blocks_mid, THREADS>>>(x, w_up, w_gate, mid, tokens, hidden, inter);
  contract<<<blocks_out, THREADS>>>(mid, w_down, out, tokens, hidden, inter);
  cudaDeviceSynchronize();
  cudaFree(mid);
}
