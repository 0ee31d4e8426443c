#include <algorithm>

#include "heddle/core/sizes.h"
#include "heddle/core/thread_pool.h"
#include "heddle/kernels/cpu/blas.h"
#include "heddle/kernels/cpu/kernels.h"

namespace heddle::cpu {

void Matmul(const MatmulParams& p) {
  // Tiles do not depend on the number of threads, so neither do the bits of the result.
  constexpr int64_t kTile = 512;
  const int64_t across = CeilDiv(p.n, kTile);
  ParallelFor(CeilDiv(p.m, kTile) * across, 1, [&](int64_t begin, int64_t end) {
    for (int64_t tile = begin; tile < end; ++tile) {
      const int64_t row = tile / across * kTile;
      const int64_t column = tile % across * kTile;
      const float* b = static_cast<const float*>(p.b) + column * (p.b_transposed ? p.b_pitch : 1);
      Sgemm(std::min(kTile, p.m - row), std::min(kTile, p.n - column), p.k, 1,
            {static_cast<const float*>(p.a) + row * p.a_pitch, p.a_pitch},
            {b, p.b_pitch, p.b_transposed}, 0, static_cast<float*>(p.c) + row * p.c_pitch + column,
            p.c_pitch);
    }
  });
}

}  // namespace heddle::cpu
