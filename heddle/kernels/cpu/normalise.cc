#include "heddle/core/sizes.h"
#include "heddle/core/thread_pool.h"
#include "heddle/kernels/cpu/kernels.h"
#include "heddle/kernels/scalar_math.h"

namespace heddle::cpu {
namespace {

// Totals are doubles, so that a long row needs no tree.
template <typename T>
void NormaliseRow(const NormaliseParams& p, int64_t row) {
  using Real = Accumulator<T>;
  const T* in = static_cast<const T*>(p.in) + row * p.length;
  T* out = static_cast<T*>(p.out) + row * p.length;
  const auto x = [&](int64_t i) { return Convert<Real>(in[i]); };
  double total = 0;
  if (const T* weight = static_cast<const T*>(p.weight)) {
    for (int64_t i = 0; i < p.length; ++i) total += x(i) * x(i);
    const auto scale = static_cast<Real>(1 / std::sqrt(total / p.length + p.epsilon));
    for (int64_t i = 0; i < p.length; ++i)
      out[i] = Convert<T>(x(i) * scale * Convert<Real>(weight[i]));
    return;
  }
  Real peak = x(0);
  for (int64_t i = 1; i < p.length; ++i) peak = Apply(BinaryOp::kMax, peak, x(i));
  for (int64_t i = 0; i < p.length; ++i) total += std::exp(x(i) - peak);
  for (int64_t i = 0; i < p.length; ++i)
    out[i] = Convert<T>(std::exp(x(i) - peak) / static_cast<Real>(total));
}

}  // namespace

void Normalise(const NormaliseParams& p) {
  const auto run = VisitFloat(p.dtype, []<typename T>(T) { return &NormaliseRow<T>; });
  ParallelFor(p.rows, CeilDiv(1 << 14, p.length), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) run(p, row);
  });
}

}  // namespace heddle::cpu
