#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

namespace {

constexpr int MB = 8;
constexpr int NB = 32;
constexpr int KB = 16;

void gemm(const float* a, int lda, const float* b, int ldb, float* c, int ldc, int m, int n,
          int k) {
  const int steps = (k + KB - 1) / KB;
  for (int i0 = 0; i0 < m; i0 += MB) {
    const int mb = std::min(MB, m - i0);
    for (int j0 = 0; j0 < n; j0 += NB) {
      const int nb = std::min(NB, n - j0);
      float tile[MB][NB] = {};
      for (int s = 0; s < steps; ++s) {
        const int p_end = std::min(k, (s + 1) * KB);
        for (int i = 0; i < mb; ++i)
          for (int p = s * KB; p < p_end; ++p) {
            const float left = a[(size_t)(i0 + i) * lda + p];
            for (int j = 0; j < nb; ++j) tile[i][j] += left * b[(size_t)p * ldb + j0 + j];
          }
      }
      for (int i = 0; i < mb; ++i)
        for (int j = 0; j < nb; ++j) c[(size_t)(i0 + i) * ldc + j0 + j] = tile[i][j];
    }
  }
}

}  // namespace

extern "C" void gatemlp(const float* x, const float* w_gate, const float* w_up, const float* w_down,
                        float* out, int tokens, int hidden, int inter) {
  const size_t count = (size_t)((tokens + MB - 1) / MB * MB) * inter;
  std::vector<float> gate(count), up(count);
  gemm(x, hidden, w_gate, inter, gate.data(), inter, tokens, inter, hidden);
  gemm(x, hidden, w_up, inter, up.data(), inter, tokens, inter, hidden);
  for (size_t e = 0; e < count; ++e) {
    const float sig = 1.0f / (1.0f + std::exp(-gate[e]));
    gate[e] = gate[e] * sig * up[e];
  }
  gemm(gate.data(), inter, w_down, hidden, out, hidden, tokens, hidden, inter);
}
