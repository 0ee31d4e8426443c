#include "heddle/check/reference_inputs.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "heddle/kernels/copy.h"
#include "heddle/ops/logits.h"

namespace heddle::check {
namespace {

using Change = InputKind::Change;

// Thresholds, clamps and ties lie at halves and small integers, such as 0, 0.5 and 6.
constexpr double kRoundStep = 0.5;
constexpr double kLargestRound = 8;
constexpr double kSpreadOfRound = 3;
// Both reach below a running maximum that starts at -10000: one as a logit, one as a product of
// two.
constexpr double kVeryNegative = -2e4;
constexpr double kVeryLarge = 200;

Tensor Rounded(const Tensor& draws) {
  std::vector<double> values = ToValues(draws);
  for (double& value : values)
    value = std::clamp(std::round(value * kSpreadOfRound / kRoundStep) * kRoundStep, -kLargestRound,
                       kLargestRound);
  return FromValues(draws.gpu(), draws.shape(), DType::kF64, values);
}

}  // namespace

std::vector<InputKind> InputKindsOf(const std::vector<ops::Role>& roles, bool has_maker,
                                    bool has_autograd) {
  std::vector<int> reals;
  for (int index = 0; index < std::ssize(roles); ++index) {
    const ops::Role& role = roles[index];
    if (role.access < ops::Access::kCotangent && !role.is_index()) reals.push_back(index);
  }
  std::vector<InputKind> kinds{{"normal"}};
  if (reals.empty()) return kinds;
  const bool is_backward = roles.back().access == ops::Access::kGradient;
  // Only indices and lengths leave slots unread.
  const auto points = [](const ops::Role& role) { return !role.is_output() && role.is_index(); };
  if (has_autograd && !is_backward && std::ranges::any_of(roles, points))
    kinds.push_back({.name = std::string(kUnreadKind), .is_guessed = true});
  if (has_maker) return kinds;
  kinds.push_back({"large", Change::kLarge, reals[0]});
  kinds.push_back({"round", Change::kRound, -1, true});
  // A backward pass is not told whether its forward pass stayed finite. And a shift can saturate a
  // softmax, whose gradient is then less than what a right kernel's rounding leaves of its terms.
  if (is_backward) return kinds;
  kinds.push_back({"very large", Change::kVeryLarge, reals[0], true});
  kinds.push_back({"very negative", Change::kVeryNegative, reals[0], true});
  for (const int index : reals) {
    const ops::Role& role = roles[index];
    if (index != reals[0]) kinds.push_back({"large " + role.name, Change::kLarge, index, true});
    kinds.push_back({"shifted " + role.name, Change::kShifted, index, true});
    if (role.dims.size() > 1 && !role.is_masked)
      kinds.push_back({"masked " + role.name, Change::kMasked, index, true});
  }
  return kinds;
}

void ApplyInputKind(const InputKind& kind, const ops::Problem& problem, ops::Inputs& draws) {
  for (int index = 0; index < problem.input_count(); ++index) {
    const ops::Role& role = problem.roles[index];
    if (!role.is_real() || role.access >= ops::Access::kCotangent) continue;
    const Change change = kind.role < 0 || kind.role == index ? kind.change : Change::kNone;
    Tensor& values = draws[index];
    if (change == Change::kLarge) values = values * ops::kLargeInputs;
    if (change == Change::kVeryLarge) values = values * kVeryLarge;
    if (change == Change::kVeryNegative) values = values + kVeryNegative;
    if (change == Change::kShifted) values = values + ops::ShiftFor(problem);
    if (change == Change::kRound) values = Rounded(values);
    if (change == Change::kMasked || role.is_masked) values = ops::WithMasks(values);
  }
}

Tensor ZeroWhereRound(const Tensor& values) {
  constexpr double kBeyond = kLargestRound + kRoundStep / 2;
  const Tensor steps =
      Map(BinaryOp::kMin, Map(BinaryOp::kMax, compare::FinitePart(values), -kBeyond), kBeyond) *
      (1 / kRoundStep);
  const Tensor fraction = Map(UnaryOp::kAbs, steps - Cast(Cast(steps, DType::kI32), DType::kF64));
  return Map(BinaryOp::kMin, fraction * std::numeric_limits<double>::max(), 1);
}

}  // namespace heddle::check
