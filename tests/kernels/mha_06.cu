#include <cuda_runtime.h>
#include <math.h>

constexpr int ROWS = 64;
constexpr int KEYS = 16;
constexpr int MAX_DIM = 128;

__global__ void attention_tiles(const float* q, const float* k, const float* v, float* out, int seq,
                                int heads, int dim, int causal, float scale) {
  __shared__ float ks[KEYS][MAX_DIM];
  __shared__ float vs[KEYS][MAX_DIM];
  const size_t stride = (size_t)heads * dim;
  const size_t base = (size_t)blockIdx.z * seq * stride + (size_t)blockIdx.y * dim;
  const int i = blockIdx.x * ROWS + threadIdx.x;
  const bool active = i < seq;
  float qr[MAX_DIM], acc[MAX_DIM];
  for (int d = 0; d < dim; ++d) {
    qr[d] = active ? q[base + i * stride + d] * scale : 0.0f;
    acc[d] = 0.0f;
  }
  float m = -INFINITY;
  float l = 0.0f;
  for (int k0 = 0; k0 < seq; k0 += KEYS) {
    for (int e = threadIdx.x; e < KEYS * dim; e += ROWS) {
      const int r = e / dim;
      const int d = e % dim;
      const size_t at = base + (k0 + r) * stride + d;
      ks[r][d] = k0 + r < seq ? k[at] : 0.0f;
      vs[r][d] = k0 + r < seq ? v[at] : 0.0f;
    }
    __syncthreads();
    float s[KEYS];
    float m_new = m;
    for (int c = 0; c < KEYS; ++c) {
      float dot = 0.0f;
      for (int d = 0; d < dim; ++d) dot += qr[d] * ks[c][d];
      const bool visible = k0 + c < seq && (!causal || k0 + c <= i);
      s[c] = visible ? dot : -INFINITY;
      m_new = fmaxf(m_new, s[c]);
    }
    const float alpha = expf(m - m_new);
    float part = 0.0f;
    for (int d = 0; d < dim; ++d) acc[d] *= alpha;
    for (int c = 0; c < KEYS; ++c) {
      const float p = expf(s[c] - m_new);
      part += p;
      for (int d = 0; d < dim; ++d) acc[d] += p * vs[c][d];
    }
    l = l + part;
    m = m_new;
    __syncthreads();
  }
  if (active)
    for (int d = 0; d < dim; ++d) out[base + i * stride + d] = acc[d] / l;
}

extern "C" void mha(const float* q, const float* k, const float* v, float* out, int batch, int seq,
                    int heads, int dim, int causal) {
  const dim3 grid((seq + ROWS - 1) / ROWS, heads, batch);
  const float scale = 1.0f / sqrtf((float)dim);
  attention_tiles<<<grid, ROWS>>>(q, k, v, out, seq, heads, dim, causal, scale);
}
