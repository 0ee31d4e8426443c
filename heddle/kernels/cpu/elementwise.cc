// Operands are converted a run at a time into blocks of the compute type, so the number of loops
// grows with the sum of types and operations rather than their product.

#include <algorithm>

#include "heddle/core/random.h"
#include "heddle/core/thread_pool.h"
#include "heddle/kernels/cpu/kernels.h"
#include "heddle/kernels/scalar_math.h"

namespace heddle::cpu {
namespace {

constexpr int64_t kRunLength = 512;
constexpr int64_t kWorthAThread = 1 << 15;

template <typename C>
void Load(const MapParams::Operand& operand, int64_t offset, int64_t step, int64_t length,
          C* __restrict block) {
  VisitAnyDType(operand.dtype, [&]<typename T>(T) {
    const T* from = static_cast<const T*>(operand.data) + offset;
    for (int64_t i = 0; i < length; ++i) block[i] = Convert<C>(from[i * step]);
  });
}

template <typename C>
void Store(const C* __restrict block, const MapParams::Operand& operand, int64_t offset,
           int64_t step, int64_t length) {
  VisitAnyDType(operand.dtype, [&]<typename T>(T) {
    T* to = static_cast<T*>(operand.data) + offset;
    for (int64_t i = 0; i < length; ++i) to[i * step] = Convert<T>(block[i]);
  });
}

template <auto kOp, typename C>
void ApplyToRun(C* __restrict a, const C* __restrict b, int64_t length) {
  for (int64_t i = 0; i < length; ++i) {
    if constexpr (std::is_same_v<decltype(kOp), BinaryOp>) {
      a[i] = Apply(kOp, a[i], b[i]);
    } else {
      a[i] = Apply(kOp, a[i]);
    }
  }
}

// The loop for `op`, from a table of one for each operation up to `kLast`.
template <typename C, auto kLast>
auto LoopFor(decltype(kLast) op) {
  return [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{
        &ApplyToRun<static_cast<decltype(kLast)>(kIndex), C>...}[static_cast<int>(op)];
  }
  (std::make_integer_sequence<int, static_cast<int>(kLast) + 1>());
}

template <typename C>
void MapAs(const MapParams& p) {
  const auto apply =
      p.is_binary ? LoopFor<C, BinaryOp::kMin>(p.binary) : LoopFor<C, UnaryOp::kGeluTanh>(p.unary);
  ParallelFor(p.loop.numel(), kWorthAThread, [&](int64_t begin, int64_t end) {
    C a[kRunLength];
    C b[kRunLength];
    p.loop.ForEachRun(begin, end, kRunLength, [&](const auto& at, int64_t length) {
      const auto load = [&](const MapParams::Operand& operand, int index, C* block) {
        if (operand.data != nullptr)
          return Load(operand, at.of[index], p.loop.step(index), length, block);
        std::fill_n(block, length, Convert<C>(p.scalar));
      };
      load(p.a, 1, a);
      if (p.is_binary) load(p.b, 2, b);
      apply(a, b, length);
      Store(a, p.out, at.of[0], p.loop.step(0), length);
    });
  });
}

}  // namespace

void Map(const MapParams& p) {
  (p.compute == DType::kF32   ? MapAs<float>
   : p.compute == DType::kF64 ? MapAs<double>
                              : MapAs<int64_t>)(p);
}

void RandomNormal(void* out, DType dtype, int64_t count, uint64_t seed) {
  ParallelFor(count, kWorthAThread / 8, [&](int64_t begin, int64_t end) {
    double block[kRunLength];
    for (; begin < end; begin += kRunLength) {
      const int64_t length = std::min(kRunLength, end - begin);
      for (int64_t i = 0; i < length; ++i) block[i] = heddle::RandomNormal(seed, begin + i);
      Store(block, {out, dtype}, begin, 1, length);
    }
  });
}

}  // namespace heddle::cpu
