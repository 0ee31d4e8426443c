// c = a b in f32 or f64. A block owns 64 x 64 of c.

#include "heddle/kernels/cuda/core_tile.cuh"
#include "heddle/kernels/cuda/kernels.h"
#include "heddle/kernels/cuda/launch.cuh"

namespace heddle::cuda {
namespace {

constexpr int kOwned = 4;
constexpr int kTile = kOwned * kCoreSide;

template <typename T>
__global__ void __launch_bounds__(kCoreThreads) MatmulKernel(MatmulParams p) {
  __shared__ T scratch[CoreScratch(kOwned, kOwned)];
  const int64_t across = CeilDiv(p.n, kTile);
  const int64_t row = blockIdx.x / across * kTile;
  const int64_t column = blockIdx.x % across * kTile;
  const int64_t column_stride = p.b_transposed ? p.b_pitch : 1;

  T sums[kOwned][kOwned] = {};
  MultiplyTiles<T>({static_cast<const T*>(p.a) + row * p.a_pitch, p.m - row, p.a_pitch, 1},
                   {static_cast<const T*>(p.b) + column * column_stride, p.n - column,
                    column_stride, p.b_transposed ? 1 : p.b_pitch},
                   p.k, sums, scratch);
#pragma unroll
  for (int i = 0; i < kOwned; ++i) {
#pragma unroll
    for (int j = 0; j < kOwned; ++j) {
      if (row + CoreRow(i) >= p.m || column + CoreColumn(j) >= p.n) continue;
      static_cast<T*>(p.c)[(row + CoreRow(i)) * p.c_pitch + column + CoreColumn(j)] = sums[i][j];
    }
  }
}

}  // namespace

void MatmulOnCudaCores(const LogicalGpu& gpu, const MatmulParams& p) {
  Launch(gpu, p.dtype == DType::kF64 ? MatmulKernel<double> : MatmulKernel<float>,
         {CeilDiv(p.m, kTile) * CeilDiv(p.n, kTile), kCoreThreads}, p);
}

}  // namespace heddle::cuda
