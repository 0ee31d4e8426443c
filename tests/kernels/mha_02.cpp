#include <algorithm>
#include <cmath>
#include <cstddef>

namespace {

constexpr int BQ = 16;
constexpr int BK = 32;
constexpr int MAX_DIM = 128;

void load_tile(float (*dst)[MAX_DIM], const float* src, int first, int seq, size_t stride,
               int dim) {
  for (int r = 0; r < BK; ++r)
    for (int d = 0; d < dim; ++d)
      dst[r][d] = first + r < seq ? src[(first + r) * stride + d] : 0.0f;
}

void attend(const float* q, const float* k, const float* v, float* out, int q0, int seq,
            size_t stride, int dim, int causal) {
  const float scale = 1.0f / std::sqrt((float)dim);
  const int rows = std::min(BQ, seq - q0);
  float kt[BK][MAX_DIM], vt[BK][MAX_DIM];
  float acc[BQ][MAX_DIM] = {};
  float m[BQ], l[BQ];
  for (int r = 0; r < BQ; ++r) {
    m[r] = -INFINITY;
    l[r] = 0.0f;
  }
  const int stop = causal ? q0 + rows : seq;
  for (int k0 = 0; k0 < stop; k0 += BK) {
    load_tile(kt, k, k0, seq, stride, dim);
    load_tile(vt, v, k0, seq, stride, dim);
    for (int r = 0; r < rows; ++r) {
      const float* qr = q + (q0 + r) * stride;
      float s[BK];
      float m_new = m[r];
      for (int c = 0; c < BK; ++c) {
        float dot = 0.0f;
        for (int d = 0; d < dim; ++d) dot += qr[d] * kt[c][d];
        s[c] = dot * scale;
        if (causal && k0 + c > q0 + r) s[c] = -INFINITY;
        m_new = std::max(m_new, s[c]);
      }
      const float alpha = std::exp(m[r] - m_new);
      l[r] *= alpha;
      for (int d = 0; d < dim; ++d) acc[r][d] *= alpha;
      for (int c = 0; c < BK; ++c) {
        const float p = std::exp(s[c] - m_new);
        l[r] += p;
        for (int d = 0; d < dim; ++d) acc[r][d] += p * vt[c][d];
      }
      m[r] = m_new;
    }
  }
  for (int r = 0; r < rows; ++r)
    for (int d = 0; d < dim; ++d) out[(q0 + r) * stride + d] = acc[r][d] / l[r];
}

}  // namespace

extern "C" void mha(const float* q, const float* k, const float* v, float* out, int batch, int seq,
                    int heads, int dim, int causal) {
  const size_t stride = (size_t)heads * dim;
  const int tiles = (seq + BQ - 1) / BQ;
  for (int b = 0; b < batch; ++b) {
    for (int h = 0; h < heads; ++h) {
      const size_t base = (size_t)b * seq * stride + (size_t)h * dim;
      for (int t = 0; t < tiles; ++t)
        attend(q + base, k + base, v + base, out + base, t * BQ, seq, stride, dim, causal);
    }
  }
}
