#include "heddle/compare/error_budget.h"

#include <algorithm>

namespace heddle::compare {
namespace {

// A correct module, or its backward pass, may multiply the error that enters it by this much.
constexpr double kGainOverInputs = 4;
// It may also reach this multiple of the largest error so far, which a residual carries past it.
constexpr double kGainOverAll = 2;
// In trained models a single token, such as an attention sink, can be that much more sensitive.
constexpr double kGainOfOneRow = 3;
// By chance, rounding alone puts one row among thousands this far above the typical one.
constexpr double kWorstOverTypical = 2;
// Each update rounds the weights, so after some steps they differ by this many modules' roundings.
constexpr double kDriftInModules = 16;

// What a module's own roundings may add: some roundings of a 16-bit type, and more of a wide one,
// which also holds the sums.
double RoundingOfModule(const Precision& precision) {
  if (!IsFloat(precision.dtype)) return 0;
  if (IsFloat8(precision.dtype)) return 0x1p-2;
  if (precision.dtype == DType::kBF16) return 0x1p-6;
  if (precision.dtype == DType::kF16 || precision.tf32) return 0x1p-9;
  return precision.dtype == DType::kF32 ? 0x1p-14 : 0x1p-36;
}

}  // namespace

void ErrorBudget::AllowFor(const Precision& precision) {
  per_module_ = std::max(per_module_, RoundingOfModule(precision));
}

Distance ErrorBudget::Widen(Distance limit, DType actual, DType expected) {
  const double rounding = std::max(RoundingOfModule({actual}), RoundingOfModule({expected}));
  if (rounding <= per_module_) return limit;
  per_module_ = rounding;
  if (rtol_) return limit;
  return {limit.typical + rounding, limit.worst + kWorstOverTypical * rounding};
}

Distance ErrorBudget::LimitOfOutput(const Distance& entering) const {
  if (rtol_) return {*rtol_, *rtol_};
  return {
      per_module_ + std::max(kGainOverInputs * entering.typical, kGainOverAll * accepted_.typical),
      kWorstOverTypical * per_module_ + std::max(kGainOfOneRow * kGainOverInputs * entering.worst,
                                                 kGainOverAll * accepted_.worst)};
}

bool ErrorBudget::IsScaled(const Distance& output, const Distance& entering) const {
  // Noise that a norm divides by shrinks the rest by half its square.
  const double by_noise = output.typical * output.typical;
  return !rtol_ && output.bias > per_module_ + kGainOverInputs * entering.bias + by_noise;
}

void ErrorBudget::AssumeDepth() {
  constexpr double kRoundingsOfDepth = 2;
  const double typical = kRoundingsOfDepth * per_module_;
  Accept({typical, kWorstOverTypical * typical});
}

bool ErrorBudget::ExplainsDrift(const Distance& drift) const {
  return IsWithin(drift, kMostDrift) && drift.typical < kDriftInModules * per_module_;
}

}  // namespace heddle::compare
