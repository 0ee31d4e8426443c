#include "heddle/check/trial.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/core/error.h"
#include "heddle/core/random.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/reduce.h"

namespace heddle::check {

namespace {

// Values reach the reference by way of f64.
constexpr int64_t kExactBits = 53;
constexpr int64_t kLargestExact = (int64_t{1} << kExactBits) - 1;

// Types without a sign take all their values, as packed weights do.
std::optional<ops::IndexRange> RangeOf(const ops::Role& role) {
  if (role.range || (role.dtype != DType::kBool && !IsUnsigned(role.dtype))) return role.range;
  const int64_t bits =
      role.dtype == DType::kBool ? 1 : std::min(8 * SizeOf(role.dtype), kExactBits);
  return ops::IndexRange{ops::Expression::Parse("0"),
                         ops::Expression::Parse(std::to_string((int64_t{1} << bits) - 1))};
}

void RequireExact(const ops::Role& role, const Tensor& input) {
  if (role.dtype != DType::kU64 || input.numel() == 0) return;
  if (ToValues(Reduce(ReduceOp::kMax, Cast(input, DType::kF64)))[0] <=
      static_cast<double>(kLargestExact))
    return;
  throw UsageError(fmt::format(
      "{} holds values of 2^53 or more, which the reference would not get exactly. Describe it as "
      "twice as many u32.",
      role.name));
}

// Both ends of the span and each single value occur, where there is room. The first element is
// never a single value, since those mean "ignore", and a mean over nothing is undefined.
Tensor DrawIndices(const ops::IndexRange& range, const ops::Sizes& sizes, const Tensor& like,
                   uint64_t seed) {
  constexpr int64_t kOneExtraIn = 8;
  Random random(seed);
  const int64_t lowest = range.lowest.Evaluate(sizes);
  const int64_t highest = range.highest.Evaluate(sizes);
  std::vector<int64_t> extras;
  for (const ops::Expression& extra : range.extras) extras.push_back(extra.Evaluate(sizes));
  std::vector<double> values{static_cast<double>(highest), static_cast<double>(lowest)};
  values.insert(values.end(), extras.begin(), extras.end());
  while (std::ssize(values) < like.numel()) {
    const bool is_extra = !extras.empty() && random.Between(1, kOneExtraIn) == 1;
    values.push_back(
        static_cast<double>(is_extra ? random.Pick(extras) : random.Between(lowest, highest)));
  }
  values.resize(like.numel());
  std::span<double> later = std::span(values).subspan(1);
  random.Shuffle(later);
  return FromValues(like.gpu(), like.shape(), DType::kF64, values);
}

}  // namespace

std::string Trial::Describe() const {
  if (buffers.delays_side_work) return "delayed";
  return has_view() ? std::string(Name(buffers.view)) : inputs;
}

ops::Inputs MakeInputs(const ops::Operation& operation, const Trial& trial, const LogicalGpu& gpu) {
  const ops::Problem& problem = trial.problem;
  ops::Inputs inputs;
  for (int role = 0; role < problem.input_count(); ++role) {
    inputs.push_back(RandomNormal(gpu, problem.roles[role].ShapeAt(problem.sizes), DType::kF64,
                                  RandomWord(trial.seed, role)));
    if (!IsFloat(problem.roles[role].dtype))
      inputs.back() = inputs.back() * 2;  // Or most would truncate to 0.
  }
  if (!trial.given) operation.ShapeInputs(problem, trial.inputs, inputs);
  for (int index = 0; index < problem.input_count(); ++index) {
    const ops::Role& role = problem.roles[index];
    // A backward pass has further inputs, which the user does not give.
    if (trial.given && index < std::ssize(*trial.given)) {
      inputs[index] = To((*trial.given)[index], gpu);
    } else if (const std::optional<ops::IndexRange> range = RangeOf(role)) {
      inputs[index] =
          DrawIndices(*range, problem.sizes, inputs[index], RandomWord(trial.seed, index));
    }
  }
  if (!trial.given) operation.MakeOwnInputs(problem, trial.inputs, trial.seed, inputs);
  for (int role = 0; role < problem.input_count(); ++role) {
    inputs[role] = ops::RoundFor(problem, problem.roles[role], inputs[role]);
    RequireExact(problem.roles[role], inputs[role]);
  }
  return inputs;
}

}  // namespace heddle::check
