// Softmax and RMSNorm.
// Tiling: a block owns a row, and passes over it two or three times; later passes hit the cache.
//   A thread reads packets of 16 bytes where the rows allow it, and otherwise single elements.
// Invariants: totals are combined in a fixed order, so reruns match bit for bit.

#include "heddle/kernels/cuda/kernels.h"
#include "heddle/kernels/cuda/launch.cuh"
#include "heddle/kernels/cuda/packet.cuh"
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

template <typename T, typename P>
__global__ void __launch_bounds__(kThreads) NormaliseKernel(NormaliseParams p) {
  using Real = Accumulator<T>;
  const int64_t packets = p.length / P::kLength;
  const P* weights = static_cast<const P*>(p.weight);
  for (int64_t row = blockIdx.x; row < p.rows; row += gridDim.x) {
    const P* __restrict__ in = static_cast<const P*>(p.in) + row * packets;
    P* __restrict__ out = static_cast<P*>(p.out) + row * packets;
    const auto read = [&](auto visit) {
#pragma unroll 2
      for (int64_t i = threadIdx.x; i < packets; i += kThreads) {
        const P packet = in[i];
        for (const T x : packet.lanes) visit(Convert<Real>(x));
      }
    };
    const auto write = [&](auto result) {
#pragma unroll 2
      for (int64_t i = threadIdx.x; i < packets; i += kThreads) {
        P packet = in[i];
        const P gains = weights == nullptr ? P{} : weights[i];
        for (int lane = 0; lane < P::kLength; ++lane) {
          packet.lanes[lane] = Convert<T>(
              result(Convert<Real>(packet.lanes[lane]), Convert<Real>(gains.lanes[lane])));
        }
        out[i] = packet;
      }
    };
    Real total = 0;
    if (weights != nullptr) {
      read([&](Real x) { total += x * x; });
      const Real mean = AcrossBlock(BinaryOp::kAdd, total) / static_cast<Real>(p.length);
      const Real scale = 1 / std::sqrt(mean + static_cast<Real>(p.epsilon));
      write([&](Real x, Real gain) { return x * scale * gain; });
      continue;
    }
    Real peak = -INFINITY;
    read([&](Real x) { peak = Apply(BinaryOp::kMax, peak, x); });
    peak = AcrossBlock(BinaryOp::kMax, peak);
    read([&](Real x) { total += std::exp(x - peak); });
    total = AcrossBlock(BinaryOp::kAdd, total);
    write([&](Real x, Real) { return std::exp(x - peak) / total; });
  }
}

}  // namespace

void Normalise(const LogicalGpu& gpu, const NormaliseParams& p) {
  const bool takes_packets =
      p.length * SizeOf(p.dtype) % 16 == 0 && AreAlignedForPackets(p.in, p.weight, p.out);
  auto* kernel = VisitFloat(p.dtype, [&]<typename T>(T) {
    return takes_packets ? &NormaliseKernel<T, Packet<T>> : &NormaliseKernel<T, Packet<T, 1>>;
  });
  Launch(gpu, kernel, {std::min<int64_t>(p.rows, 1 << 20), kThreads}, p);
}

}  // namespace heddle::cuda
