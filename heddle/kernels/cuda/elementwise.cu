// A thread owns an element. Types and operations are chosen at run time: every thread takes the
// same branch, and memory is the limit anyway.

#include "heddle/core/random.h"
#include "heddle/kernels/cuda/kernels.h"
#include "heddle/kernels/cuda/launch.cuh"
#include "heddle/kernels/scalar_math.h"

namespace heddle::cuda {
namespace {

template <typename C>
__device__ C Load(const MapParams::Operand& operand, int64_t offset, double scalar) {
  if (operand.data == nullptr) return Convert<C>(scalar);
  return VisitDType(operand.dtype, [&]<typename T>(T) {
    return Convert<C>(static_cast<const T*>(operand.data)[offset]);
  });
}

template <typename C>
__device__ void Store(C value, const MapParams::Operand& operand, int64_t offset) {
  VisitDType(operand.dtype,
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

__global__ void RandomNormalKernel(MapParams::Operand out, int64_t count, uint64_t seed) {
  for (int64_t i = ThreadIndex(); i < count; i += ThreadCount())
    Store(heddle::RandomNormal(seed, i), out, i);
}

}  // namespace

void Map(const LogicalGpu& gpu, const MapParams& p) {
  auto* kernel = p.compute == DType::kF32   ? MapKernel<float>
                 : p.compute == DType::kF64 ? MapKernel<double>
                                            : MapKernel<int64_t>;
  Launch(gpu, kernel, LoopOver(p.loop.numel()), p);
}

void RandomNormal(const LogicalGpu& gpu, void* out, DType dtype, int64_t count, uint64_t seed) {
  Launch(gpu, RandomNormalKernel, LoopOver(count), {out, dtype}, count, seed);
}

}  // namespace heddle::cuda
