// A thread owns an element, or for dense floats of one type a packet. Operations are chosen at run
// time, and every thread takes the same branch.

#include "heddle/core/random.h"
#include "heddle/kernels/cuda/kernels.h"
#include "heddle/kernels/cuda/launch.cuh"
#include "heddle/kernels/cuda/packet.cuh"
#include "heddle/kernels/scalar_math.h"

namespace heddle::cuda {
namespace {

template <typename C>
__device__ C Load(const MapParams::Operand& operand, int64_t offset, double scalar) {
  if (operand.data == nullptr) return Convert<C>(scalar);
  return VisitAnyDType(operand.dtype, [&]<typename T>(T) {
    return Convert<C>(static_cast<const T*>(operand.data)[offset]);
  });
}

template <typename C>
__device__ void Store(C value, const MapParams::Operand& operand, int64_t offset) {
  VisitAnyDType(operand.dtype,
                [&]<typename T>(T) { static_cast<T*>(operand.data)[offset] = Convert<T>(value); });
}

template <typename C>
__global__ void MapKernel(const __grid_constant__ MapParams p) {
  for (int64_t i = ThreadIndex(); i < p.loop.numel(); i += ThreadCount()) {
    const int64_t row = p.loop.rows == 1 ? 0 : i / p.loop.row_length();
    const auto at = p.loop.At(row, i - row * p.loop.row_length());
    const C a = Load<C>(p.a, at.of[1], p.scalar);
    Store(p.is_binary ? Apply(p.binary, a, Load<C>(p.b, at.of[2], p.scalar)) : Apply(p.unary, a),
          p.out, at.of[0]);
  }
}

template <typename T>
__global__ void DenseMapKernel(const __grid_constant__ MapParams p) {
  using P = Packet<T>;
  const auto load = [&](const MapParams::Operand& operand, int64_t i, float(&values)[P::kLength]) {
    const P packet = operand.data == nullptr ? P{} : static_cast<const P*>(operand.data)[i];
    const float scalar = Convert<float>(p.scalar);
    for (int lane = 0; lane < P::kLength; ++lane)
      values[lane] = operand.data == nullptr ? scalar : Convert<float>(packet.lanes[lane]);
  };
  for (int64_t i = ThreadIndex(); i < p.loop.row_length() / P::kLength; i += ThreadCount()) {
    float a[P::kLength], b[P::kLength];
    load(p.a, i, a);
    if (p.is_binary) {
      load(p.b, i, b);
      for (int lane = 0; lane < P::kLength; ++lane) a[lane] = Apply(p.binary, a[lane], b[lane]);
    } else {
      for (float& value : a) value = Apply(p.unary, value);
    }
    P result;
    for (int lane = 0; lane < P::kLength; ++lane) result.lanes[lane] = Convert<T>(a[lane]);
    static_cast<P*>(p.out.data)[i] = result;
  }
}

bool IsDense(const MapParams& p) {
  const MapParams::Operand* operands[] = {&p.out, &p.a, &p.b};
  for (int i = 0; i < 3; ++i) {
    if (operands[i]->data != nullptr && (operands[i]->dtype != p.out.dtype || p.loop.step(i) != 1))
      return false;
  }
  return p.compute == DType::kF32 && IsFloat(p.out.dtype) && !IsFloat8(p.out.dtype) &&
         p.loop.rows == 1 && p.loop.row_length() * SizeOf(p.out.dtype) % 16 == 0 &&
         AreAlignedForPackets(p.out.data, p.a.data, p.b.data);
}

__global__ void RandomNormalKernel(MapParams::Operand out, int64_t count, uint64_t seed) {
  for (int64_t i = ThreadIndex(); i < count; i += ThreadCount())
    Store(heddle::RandomNormal(seed, i), out, i);
}

}  // namespace

void Map(const LogicalGpu& gpu, const MapParams& p) {
  if (IsDense(p)) {
    auto* dense = VisitFloat(p.out.dtype, []<typename T>(T) { return &DenseMapKernel<T>; });
    return Launch(gpu, dense, LoopOver(p.loop.numel() * SizeOf(p.out.dtype) / 16), p);
  }
  auto* kernel = p.compute == DType::kF32   ? MapKernel<float>
                 : p.compute == DType::kF64 ? MapKernel<double>
                                            : MapKernel<int64_t>;
  Launch(gpu, kernel, LoopOver(p.loop.numel()), p);
}

void RandomNormal(const LogicalGpu& gpu, void* out, DType dtype, int64_t count, uint64_t seed) {
  Launch(gpu, RandomNormalKernel, LoopOver(count), {out, dtype}, count, seed);
}

}  // namespace heddle::cuda
