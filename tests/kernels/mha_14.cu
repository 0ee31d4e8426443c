#include <cuda_runtime.h>
#include <math.h>

constexpr int WARPS = 4;
constexpr int PER_LANE = 4;

__device__ float warp_sum(float value) {
  for (int offset = 16; offset > 0; offset >>= 1)
    value += __shfl_xor_sync(0xffffffffu, value, offset);
  return value;
}

__global__ void attention_warp(const float* q, const float* k, const float* v, float* out,
                               int batch, int seq, int heads, int dim, int causal) {
  const int lane = threadIdx.x % 32;
  const int job = blockIdx.x * WARPS + threadIdx.x / 32;
  if (job >= batch * seq * heads) return;
  const int h = job % heads;
  const int i = job / heads % seq;
  const int b = job / heads / seq;
  const float scale = rsqrtf((float)dim);
  float qr[PER_LANE], acc[PER_LANE];
  for (int r = 0; r < PER_LANE; ++r) {
    const int d = lane + 32 * r;
    qr[r] = d < dim ? q[(size_t)job * dim + d] : 0.0f;
    acc[r] = 0.0f;
  }
  float m = -INFINITY;
  float l = 0.0f;
  const int count = causal ? i + 1 : seq;
  for (int j = 0; j < count; ++j) {
    const float* kj = k + (((size_t)b * heads + h) * seq + j) * dim;
    const float* vj = v + (((size_t)b * seq + j) * heads + h) * dim;
    float dot = 0.0f;
    for (int r = 0; r < PER_LANE; ++r) {
      const int d = lane + 32 * r;
      if (d < dim) dot += qr[r] * kj[d];
    }
    const float s = warp_sum(dot) * scale;
    const float m_new = fmaxf(m, s);
    const float alpha = __expf(m - m_new);
    const float p = __expf(s - m_new);
    l = l * alpha + p;
    for (int r = 0; r < PER_LANE; ++r) {
      const int d = lane + 32 * r;
      if (d < dim) acc[r] = acc[r] * alpha + p * vj[d];
    }
    m = m_new;
  }
  for (int r = 0; r < PER_LANE; ++r) {
    const int d = lane + 32 * r;
    if (d < dim) out[(size_t)job * dim + d] = acc[r] / l;
  }
}

extern "C" void mha(const float* q, const float* k, const float* v, float* out, int batch, int seq,
                    int heads, int dim, int causal) {
  const int jobs = batch * seq * heads;
  const int blocks = (jobs + WARPS - 1) / WARPS;
  attention_warp<<<blocks, WARPS * 32>>>(q, k, v, out, batch, seq, heads, dim, causal);
}
