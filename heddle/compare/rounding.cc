#include "heddle/compare/rounding.h"

#include <algorithm>
#include <cmath>

#include "heddle/kernels/copy.h"
#include "heddle/kernels/matmul.h"
#include "heddle/kernels/reduce.h"

namespace heddle::compare {
namespace {

Rounding RoundingOf(DType dtype) {
  const auto squared = [](int stage, int sum, int floor) {
    return Rounding{std::ldexp(1, 2 * stage), std::ldexp(1, 2 * sum), std::ldexp(1, 2 * floor)};
  };
  // Sums are fp32, with a bit to spare because tensor cores truncate. An f32 stage has three, for
  // fast exponentials and reciprocals.
  if (dtype == DType::kF64) return squared(-50, -52, -500);
  if (dtype == DType::kF16) return squared(-11, -23, -24);
  if (dtype == DType::kBF16) return squared(-8, -23, -100);
  return squared(-21, -23, -100);
}

}  // namespace

Rounding Rounding::Of(const Precision& precision, std::span<const DType> stored) {
  Rounding coarsest = RoundingOf(precision.dtype);
  if (precision.tf32) coarsest = coarsest.WithTf32();
  for (const DType dtype : stored) {
    const Rounding own = RoundingOf(dtype);
    coarsest = {std::max(coarsest.stage, own.stage), std::max(coarsest.sum, own.sum),
                std::max(coarsest.floor, own.floor)};
  }
  return coarsest;
}

bool Rounding::has_few_bits() const { return stage > RoundingOf(DType::kF32).stage; }

// Tensor cores truncate f32 to the 10 bits of tf32 rather than round it, so the bound is 2^-10.
Rounding Rounding::WithTf32() const { return {0x1p-20, sum, floor}; }

// Hopper's keep about 14 bits of a sum of fp8 products, and truncate.
Rounding Rounding::WithFloat8Sums() const { return {stage, std::max(sum, 0x1p-26), floor}; }

bool IsFinite(const Tensor& x) {
  return x.numel() == 0 || std::isfinite(ToValues(Reduce(ReduceOp::kSum, x))[0]);
}

Tensor FinitePart(const Tensor& x) {
  if (IsFinite(x)) return x;
  std::vector<double> values = ToValues(x);
  std::ranges::replace_if(
      values, [](double value) { return !std::isfinite(value); }, 0);
  return FromValues(x.gpu(), x.shape(), DType::kF64, values);
}

Tensor UnjudgedWhereNotFinite(const Tensor& allowance, const Tensor& probe, const Tensor* exact) {
  if (IsFinite(probe)) return allowance;
  std::vector<double> values = ToValues(allowance);
  const std::vector<double> probed = ToValues(probe);
  const std::vector<double> wanted =
      exact != nullptr ? ToValues(*exact) : std::vector<double>(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    if (!std::isfinite(probed[i]) && std::isfinite(wanted[i])) values[i] = INFINITY;
  }
  return FromValues(allowance.gpu(), allowance.shape(), DType::kF64, values);
}

Estimate Stored(const Estimate& exact, const Rounding& rounding) {
  return {exact.value,
          exact.variance + Square(FinitePart(exact.value)) * rounding.stage + rounding.floor};
}

Estimate Product(const Tensor& a, const Tensor* a_variance, const Tensor& b,
                 const Rounding& rounding) {
  // Each addition rounds a partial sum, which is about as large as the whole or as the root of the
  // squared terms. A kernel may also store each term, or the sum of each tile, before adding it.
  const double additions = rounding.sum * static_cast<double>(a.size(1));
  const Tensor value = Matmul(a, b);
  Tensor per_term = Square(a) * (additions + rounding.stage);
  if (a_variance != nullptr) per_term = per_term + *a_variance;
  return Stored({value, Matmul(per_term, Square(b)) + Square(value) * additions}, rounding);
}

}  // namespace heddle::compare
