#include "heddle/check/rounding.h"

#include <algorithm>
#include <cmath>

#include "heddle/kernels/copy.h"
#include "heddle/kernels/matmul.h"
#include "heddle/kernels/reduce.h"

namespace heddle::check {
namespace {

// A rounding's real deviation is under half of its bound, so this is over eight real ones.
constexpr double kDeviations = 4;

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

Rounding Rounding::Of(const Problem& problem) {
  Rounding coarsest = RoundingOf(problem.precision.dtype);
  // Tensor cores truncate f32 to tf32 rather than round it.
  if (problem.precision.tf32) coarsest.stage = 0x1p-20;
  for (const Role& role : problem.roles) {
    const Rounding own = RoundingOf(role.dtype);
    coarsest = {std::max(coarsest.stage, own.stage), std::max(coarsest.sum, own.sum),
                std::max(coarsest.floor, own.floor)};
  }
  return coarsest;
}

Estimate Stored(const Estimate& exact, const Rounding& rounding) {
  return {exact.value, exact.variance + Square(exact.value) * rounding.stage + rounding.floor};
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

Tensor ToleranceOf(const Estimate& estimate, const Rounding& rounding) {
  // Errors far below the last bits of the row's largest value harm nobody, however they arose.
  const Tensor negligible =
      Reduce(ReduceOp::kMax, Square(estimate.value), -1) * (16 * rounding.sum);
  Tensor tolerance = estimate.variance + negligible;
  MapInto(UnaryOp::kSqrt, tolerance, tolerance);
  return tolerance * kDeviations;
}

Tensor RoundFor(const Problem& problem, const Role& role, const Tensor& values) {
  if (!problem.precision.tf32 || role.dtype != DType::kF32) return Cast(values, role.dtype);
  // Veltkamp's splitting keeps the 11 leading bits of a double's 53.
  const Tensor scaled = Cast(values, DType::kF64) * (0x1p42 + 1);
  return Cast(scaled - (scaled - values), DType::kF32);
}

}  // namespace heddle::check
