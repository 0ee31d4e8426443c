// Correct attention in CUDA: a thread for each query, with keys and values staged in shared memory.
#include <cuda_runtime.h>

#include <cmath>

constexpr int kQueries = 128;
constexpr int kKeys = 8;
constexpr int kMaxDim = 128;

__global__ void Attend(const float* q, const float* k, const float* v, float* out, int seq,
                       int heads, int dim, int causal) {
  __shared__ float keys[kKeys * kMaxDim];
  __shared__ float values[kKeys * kMaxDim];
  const long pitch = static_cast<long>(heads) * dim;
  const long head = blockIdx.z * seq * pitch + blockIdx.y * dim;
  const int query = blockIdx.x * kQueries + threadIdx.x;
  float mixed[kMaxDim] = {};
  float peak = -INFINITY;
  float total = 0;
  for (int start = 0; start < seq; start += kKeys) {
    const int width = min(kKeys, seq - start);
    for (int i = threadIdx.x; i < width * dim; i += kQueries) {
      keys[i] = k[head + (start + i / dim) * pitch + i % dim];
      values[i] = v[head + (start + i / dim) * pitch + i % dim];
    }
    __syncthreads();
    for (int j = 0; j < width && query < seq; ++j) {
      if (causal && start + j > query) break;
      float logit = 0;
      for (int d = 0; d < dim; ++d) logit += q[head + query * pitch + d] * keys[j * dim + d];
      logit *= rsqrtf(dim);
      const float next_peak = fmaxf(peak, logit);
      const float fade = expf(peak - next_peak);
      const float weight = expf(logit - next_peak);
      for (int d = 0; d < dim; ++d) mixed[d] = mixed[d] * fade + weight * values[j * dim + d];
      total = total * fade + weight;
      peak = next_peak;
    }
    __syncthreads();
  }
  for (int d = 0; d < dim && query < seq; ++d) out[head + query * pitch + d] = mixed[d] / total;
}

extern "C" void mha(const float* q, const float* k, const float* v, float* out, int batch, int seq,
                    int heads, int dim, int causal) {
  const dim3 grid((seq + kQueries - 1) / kQueries, heads, batch);
  Attend<<<grid, kQueries>>>(q, k, v, out, seq, heads, dim, causal);
}
