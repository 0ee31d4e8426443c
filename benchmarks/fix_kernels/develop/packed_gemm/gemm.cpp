// C = A * B in row-major order, with packed panels and a register-sized inner kernel.
#include <algorithm>
#include <cstring>
#include <vector>

constexpr int MR = 4;
constexpr int NR = 8;
constexpr int MC = 32;
constexpr int KC = 48;

// Panels of MR rows, stored column by column and padded with zeros.
static void pack_a(const float* a, int lda, int mc, int kc, float* buf) {
  for (int i0 = 0; i0 < mc; i0 += MR) {
    for (int p = 0; p < kc; p++) {
      for (int i = 0; i < MR; i++) {
        buf[p * MR + i] = i0 + i < mc ? a[(i0 + i) * lda + p] : 0.0f;
      }
    }
    buf += MR * kc;
  }
}

// Panels of NR columns, stored row by row and padded with zeros.
static void pack_b(const float* b, int ldb, int kc, int n, float* buf) {
  for (int j0 = 0; j0 < n; j0 += NR) {
    for (int p = 0; p < kc; p++) {
      for (int j = 0; j < NR; j++) {
        buf[j0 * kc + p * NR + j] = j0 + j < n ? b[p * ldb + j0 + j] : 0.0f;
      }
    }
  }
}

static void micro_kernel(const float* ap, const float* bp, int kc, float* c, int ldc, int mr,
                         int nr) {
  float ab[MR][NR] = {};
  for (int p = 0; p < kc; p++) {
    for (int i = 0; i < MR; i++) {
      for (int j = 0; j < NR; j++) ab[i][j] += ap[i] * bp[j];
    }
    ap += MR;
    bp += NR;
  }
  for (int i = 0; i < mr; i++) {
    for (int j = 0; j < nr; j++) c[i * ldc + j] += ab[i][j];
  }
}

extern "C" void matmul(const float* a, const float* b, float* out, int m, int n, int k) {
  const int n_panels = (n + NR - 1) / NR;
  std::vector<float> a_buf(MC * KC);
  std::vector<float> b_buf(n_panels * NR * KC);
  std::memset(out, 0, sizeof(float) * m * n);

  for (int pc = 0; pc < k; pc += KC) {
    const int kc = std::min(KC, k - pc);
    pack_b(b + pc * n, n, kc, n, b_buf.data());
    for (int ic = 0; ic < m; ic += MC) {
      const int mc = std::min(MC, m - ic);
      pack_a(a + ic * k + pc, k, mc, kc, a_buf.data());
      for (int panel = 0; panel < n_panels; panel++) {
        const int jr = panel * NR;
        for (int ir = 0; ir < mc; ir += MR) {
          float* tile = out + (ic + ir) * n + jr;
          micro_kernel(&a_buf[ir * kc], &b_buf[jr * kc], kc, tile, n, std::min(MR, mc - ir),
                       std::min(NR, n - jr));
        }
      }
    }
  }
}
