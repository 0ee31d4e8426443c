#include "heddle/compare/tolerance.h"

#include <algorithm>
#include <cmath>

#include "heddle/compare/masks.h"
#include "heddle/core/sizes.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/reduce.h"

namespace heddle::compare {
namespace {

// A rounding's real deviation is under half of its bound, so this is over eight real ones.
constexpr double kDeviations = 4;
// A variance, in additions: errors within four roundings of a row's largest value harm nobody,
// however they arose.
constexpr double kNegligibleAdditions = 4 * 4;
// Fewer values say little about the typical size of their row.
constexpr int64_t kFewestLive = 32;
// For normal values, the deviation over the mean size.
constexpr double kTypicalOverMean = 1.25;
// Two steps between the smallest values of f16, where a relative tolerance means nothing.
constexpr double kUnderflowOfF16 = 0x1p-23;

// Two correct programs differ by about this part of an element's size plus its row's typical size.
// That is some roundings of a 16-bit type, and more of a wide one, which also holds the sums.
double SlackOf(const Precision& precision) {
  if (!IsFloat(precision.dtype)) return 0;
  // What is stored as fp8 has most often been computed in bf16.
  if (precision.dtype == DType::kBF16 || IsFloat8(precision.dtype)) return 0x1p-5;
  if (precision.dtype == DType::kF16 || precision.tf32) return 0x1p-8;
  return precision.dtype == DType::kF32 ? 0x1p-15 : 0x1p-40;
}

double LargestOfFloat8(DType dtype) { return dtype == DType::kE4M3 ? 448 : 57344; }

// The distance between the values of an fp8 type around `value`.
double StepOfFloat8(DType dtype, double value) {
  const bool is_e4m3 = dtype == DType::kE4M3;
  const double smallest_normal = is_e4m3 ? 0x1p-6 : 0x1p-14;
  const double size =
      std::fmin(std::fmax(std::abs(value), smallest_normal), LargestOfFloat8(dtype));
  return std::ldexp(1, std::ilogb(size) - (is_e4m3 ? 3 : 2));
}

// Whether `dtype` holds every finite value of an f64 tensor exactly.
bool IsRoundedTo(DType dtype, const Tensor& x) {
  const Tensor finite = FinitePart(x);
  return x.numel() == 0 ||
         ToValues(Reduce(ReduceOp::kMax, Square(Cast(finite, dtype) - finite)))[0] == 0;
}

// The mean size of the live values, and their number.
std::pair<double, int64_t> MeanOfLive(std::span<const double> values) {
  const Masks masks(values);
  double sum = 0;
  int64_t live = 0;
  for (const double value : values) {
    if (!masks.IsLive(value)) continue;
    sum += std::abs(value);
    ++live;
  }
  return {sum / static_cast<double>(std::max<int64_t>(live, 1)), live};
}

}  // namespace

std::optional<UserTolerance> UserTolerance::From(std::optional<double> atol,
                                                 std::optional<double> rtol) {
  if (!atol && !rtol) return std::nullopt;
  return UserTolerance{atol.value_or(0), rtol.value_or(0)};
}

Tensor UserTolerance::Around(const Tensor& expected) const {
  return Map(UnaryOp::kAbs, FinitePart(expected)) * relative + absolute;
}

Tensor ToleranceOf(const Estimate& estimate, const Rounding& rounding) {
  const Tensor negligible = Reduce(ReduceOp::kMax, Square(FinitePart(estimate.value)), -1) *
                            (kNegligibleAdditions * rounding.sum);
  Tensor tolerance = estimate.variance + negligible;
  MapInto(UnaryOp::kSqrt, tolerance, tolerance);
  return tolerance * kDeviations;
}

Tensor ToleranceOfFloat8(const Tensor& expected, const Tensor& tolerance, DType dtype) {
  const double steps = IsRoundedTo(dtype, expected) ? 1 : 0.5;
  const double largest = LargestOfFloat8(dtype);
  const double top_step = StepOfFloat8(dtype, largest);
  const std::vector<double> values = ToValues(expected);
  std::vector<double> widened = ToValues(tolerance);
  for (size_t i = 0; i < values.size(); ++i) {
    const double size = std::isnan(values[i]) ? 0 : std::abs(values[i]);
    // Beyond its range e4m3 must saturate. For e5m2, CUDA saturates and PyTorch gives infinity.
    if (dtype == DType::kE5M2 && size > largest + top_step / 4) {
      widened[i] = INFINITY;
    } else {
      widened[i] = std::max(widened[i] + steps * StepOfFloat8(dtype, size + widened[i]),
                            size - largest + top_step / 2);
    }
  }
  return FromValues(tolerance.gpu(), tolerance.shape(), DType::kF64, widened);
}

Tensor ErrorBeforeStoring(const Tensor& other, const Tensor& expected, DType dtype) {
  if (!IsFloat8(dtype) || !IsRoundedTo(dtype, expected) || !IsRoundedTo(dtype, other))
    return other - expected;
  const std::vector<double> values = ToValues(expected);
  std::vector<double> errors = ToValues(other - expected);
  for (size_t i = 0; i < errors.size(); ++i) {
    const double step = StepOfFloat8(dtype, values[i]);
    errors[i] -= std::clamp(errors[i], -step, step);
  }
  return FromValues(expected.gpu(), expected.shape(), DType::kF64, errors);
}

Tensor ToleranceOfIntegers(const Estimate& estimate) {
  constexpr double kUnderOne = 0.25;
  return Map(UnaryOp::kSqrt, estimate.variance) * kDeviations + kUnderOne;
}

Tensor ToleranceOfDump(const Tensor& expected, DType actual_type, DType expected_type,
                       const std::optional<Precision>& claimed) {
  double slack = std::max(SlackOf({actual_type}), SlackOf({expected_type}));
  if (claimed) slack = std::max(slack, SlackOf(*claimed));
  // Ids that are off by one are other ids, however large they are.
  if (!IsFloat(actual_type) || !IsFloat(expected_type)) slack = 0;
  const bool underflows = actual_type == DType::kF16 || expected_type == DType::kF16;
  Tensor tolerance = ToleranceAround(expected, slack, underflows ? kUnderflowOfF16 : 0);
  // Each side that is stored as fp8 may have moved by half a step.
  for (const DType dtype : {actual_type, expected_type}) {
    if (slack == 0 || !IsFloat8(dtype)) continue;
    for (int64_t i = 0; i < expected.numel(); ++i)
      tolerance.data<double>()[i] += StepOfFloat8(dtype, expected.data<double>()[i]) / 2;
  }
  return tolerance;
}

Tensor ToleranceAround(const Tensor& expected, double slack, double least) {
  const Tensor tolerance(LogicalGpu::Host(), expected.shape(), DType::kF64);
  const std::span<const double> values(expected.data<double>(), expected.numel());
  const int64_t row = expected.ndim() == 0 ? 1 : std::max<int64_t>(expected.size(-1), 1);
  for (int64_t begin = 0, end = 0; begin < expected.numel(); begin = end) {
    // Rows are taken together until they have enough live values.
    // The last rows borrow from those before them.
    double mean = 0;
    for (int64_t length = RoundUp(kFewestLive, row), live = 0; live < kFewestLive; length *= 2) {
      end = std::min(begin + length, expected.numel());
      const int64_t first = std::max<int64_t>(end - length, 0);
      std::tie(mean, live) = MeanOfLive(values.subspan(first, end - first));
      if (length >= expected.numel()) break;
    }
    for (int64_t i = begin; i < end; ++i) {
      const double size = std::isfinite(values[i]) ? std::abs(values[i]) : 0;
      tolerance.data<double>()[i] = slack * (size + kTypicalOverMean * mean) + least;
    }
  }
  return tolerance;
}

}  // namespace heddle::compare
