// Softmax and RMSNorm.
// Tiling: a block owns a row, and passes over it two or three times; later passes hit the cache.
// Invariants: totals are combined in a fixed order, so reruns match bit for bit.

#include "heddle/kernels/cuda/kernels.h"
#include "heddle/kernels/cuda/launch.cuh"
#include "heddle/kernels/scalar_math.h"

namespace heddle::cuda {
namespace {

constexpr int kThreads = 256;

// Every thread gets the combination of all threads' values.
template <typename Real>
__device__ Real AcrossBlock(BinaryOp step, Real value) {
  __shared__ Real of_warp[kThreads / 32];
  for (int distance = 16; distance > 0; distance /= 2)
    value = Apply(step, value, __shfl_down_sync(~0U, value, distance));
  __syncthreads();  // The last call's values have been read.
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  value = of_warp[0];
  for (int warp = 1; warp < kThreads / 32; ++warp) value = Apply(step, value, of_warp[warp]);
  return value;
}

template <typename T>
__global__ void __launch_bounds__(kThreads) NormaliseKernel(NormaliseParams p) {
  using Real = Accumulator<T>;
  for (int64_t row = blockIdx.x; row < p.rows; row += gridDim.x) {
    const T* __restrict__ in = static_cast<const T*>(p.in) + row * p.length;
    T* __restrict__ out = static_cast<T*>(p.out) + row * p.length;
    const auto each = [&](auto visit) {
#pragma unroll 4
      for (int64_t i = threadIdx.x; i < p.length; i += kThreads) visit(i, Convert<Real>(in[i]));
    };
    Real total = 0;
    if (const T* weight = static_cast<const T*>(p.weight)) {
      each([&](int64_t, Real x) { total += x * x; });
      const Real mean = AcrossBlock(BinaryOp::kAdd, total) / static_cast<Real>(p.length);
      const Real scale = 1 / std::sqrt(mean + static_cast<Real>(p.epsilon));
      each([&](int64_t i, Real x) { out[i] = Convert<T>(x * scale * Convert<Real>(weight[i])); });
      continue;
    }
    Real peak = -INFINITY;
    each([&](int64_t, Real x) { peak = Apply(BinaryOp::kMax, peak, x); });
    peak = AcrossBlock(BinaryOp::kMax, peak);
    each([&](int64_t, Real x) { total += std::exp(x - peak); });
    total = AcrossBlock(BinaryOp::kAdd, total);
    each([&](int64_t i, Real x) { out[i] = Convert<T>(std::exp(x - peak) / total); });
  }
}

}  // namespace

void Normalise(const LogicalGpu& gpu, const NormaliseParams& p) {
  auto* kernel = VisitFloat(p.dtype, []<typename T>(T) { return &NormaliseKernel<T>; });
  Launch(gpu, kernel, {std::min<int64_t>(p.rows, 1 << 20), kThreads}, p);
}

}  // namespace heddle::cuda
