// Tiling: `lanes` neighbouring threads own one output. Along the last dim that is a whole warp,
//   and along others one thread; either way neighbouring threads read neighbouring elements.

#include "heddle/kernels/cuda/kernels.h"
#include "heddle/kernels/cuda/launch.cuh"
#include "heddle/kernels/scalar_math.h"

namespace heddle::cuda {
namespace {

template <typename T>
__global__ void ReduceKernel(ReduceParams p, int lanes) {
  using Total = Accumulator<T>;
  const BinaryOp step = StepOf(p.op);
  const int lane = threadIdx.x % lanes;
  for (int64_t out = ThreadIndex() / lanes; out < p.outer * p.inner; out += ThreadCount() / lanes) {
    const T* terms =
        static_cast<const T*>(p.in) + out / p.inner * p.length * p.inner + out % p.inner;
    Total total = Convert<Total>(terms[lane * p.inner]);
#pragma unroll 1
    for (int64_t i = lane + lanes; i < p.length; i += lanes)
      total = Apply(step, total, Convert<Total>(terms[i * p.inner]));
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
      total = Apply(step, total, static_cast<Total>(__shfl_down_sync(~0U, +total, distance)));
    }
    if (lane == 0) static_cast<T*>(p.out)[out] = Finish<T>(p.op, total, p.length);
  }
}

}  // namespace

void Reduce(const LogicalGpu& gpu, const ReduceParams& p) {
  const int lanes = p.inner == 1 && p.length >= 32 ? 32 : 1;
  auto* kernel = VisitDType(p.dtype, []<typename T>(T) { return &ReduceKernel<T>; });
  Launch(gpu, kernel, LoopOver(p.outer * p.inner * lanes), p, lanes);
}

}  // namespace heddle::cuda
