#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "heddle/check/diagnosis/rules.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/reduce.h"

namespace heddle::check {
namespace {

// A kernel is run this often to see its results vary, or if it has just failed, to see it pass.
constexpr int kRunsToVary = 2;
constexpr int kRunsToPass = 4;
// Far above any tolerance, so that it shows if it reaches the result.
constexpr double kLargePrefill = 1000;
// A carry is told from a neighbour's stray read by reaching this many rows, with one more to spare.
constexpr int64_t kFewestRowsReached = 3;
// The head and tile sizes that kernels are built for. A pass at the first alone is no sign of a
// built-in size, since the kernel may simply have a cap.
constexpr int64_t kUsualDims[] = {8, 16, 32, 64, 80, 96, 128, 256};
// Any accumulator is good enough for a sum of this many terms.
constexpr int64_t kShortSum = 7;
// Coarse products spoil at least this share of the elements.
constexpr double kLeastShareOfCoarse = 0.5;

// Which elements of the output differ between two trials. Empty if either crashes.
std::vector<bool> Changes(Experimenter& experimenter, const Trial& a, const Trial& b) {
  const auto first = experimenter.Run(a);
  const auto second = experimenter.Run(b);
  if (!first || !second || first->aborted || second->aborted) return {};
  return compare::Differences(first->first_piece.actual, second->first_piece.actual,
                              first->first_piece.tolerance);
}

// Those that differ twice over, so that a race which strikes once is not taken for an effect.
std::vector<bool> Effects(Experimenter& experimenter, const Trial& a, const Trial& b) {
  std::vector<bool> changes = Changes(experimenter, a, b);
  if (!compare::Any(changes)) return changes;
  const std::vector<bool> again = Changes(experimenter, a, b);
  for (size_t i = 0; i < again.size(); ++i) changes[i] = changes[i] && again[i];
  return changes;
}

// Errors of rounding start afresh when the inputs move a little. Those of a wrong formula, such as
// another epsilon, stay nearly as they were.
bool IsErrorNoise(Experimenter& experimenter, Trial trial, const TrialResult& first) {
  constexpr double kNudge = 0x1p-6;  // A few steps of bf16.
  constexpr double kMostCorrelation = 0.5;
  ops::Inputs nudged;
  for (const Tensor& input : first.inputs) {
    const Tensor factors =
        RandomNormal(input.gpu(), input.shape(), DType::kF64, nudged.size()) * kNudge + 1;
    nudged.push_back(trial.problem.roles[nudged.size()].is_real() ? input * factors : input);
  }
  trial.given = std::make_shared<const ops::Inputs>(std::move(nudged));
  const auto second = experimenter.Run(trial);
  if (!second || second->aborted) return false;
  const auto error_of = [](const TrialResult& result) {
    return compare::FinitePart((result.first_piece.actual - result.first_piece.expected) /
                               result.first_piece.tolerance);
  };
  const auto dot = [](const Tensor& a, const Tensor& b) {
    return ToValues(Reduce(ReduceOp::kSum, a * b))[0];
  };
  const Tensor before = error_of(first);
  const Tensor after = error_of(*second);
  return dot(before, after) < kMostCorrelation * std::sqrt(dot(before, before) * dot(after, after));
}

}  // namespace

std::optional<ops::Explanation> ExplainVariation(Experimenter& experimenter, bool has_failed) {
  Trial trial = experimenter.base();
  // A race that strikes rarely shows as one failure among runs that pass.
  const bool should_fail = has_failed || trial.seeks_races();
  const int runs =
      std::max(std::exchange(trial.repeats, 1), should_fail ? kRunsToPass : kRunsToVary);
  std::optional<compare::Comparison> first;
  bool varies = false;
  for (int run = 0; run < runs && !varies; ++run) {
    const auto result = experimenter.Run(trial);
    if (!result || result->aborted) continue;
    if (!first) first = result->first_piece;
    varies = (should_fail && !Shows(*result, Symptom::kWrong)) ||
             compare::Any(
                 compare::Differences(first->actual, result->first_piece.actual, first->tolerance));
  }
  if (!varies) return std::nullopt;
  if (experimenter.kernel().abilities().runs_in_parallel) {
    return ops::Explanation{
        .cause = Cause::kMissingBarrier,
        .detail = "The same inputs give different results from run to run: threads race."};
  }
  return ops::Explanation{.cause = Cause::kStateBetweenCalls,
                          .detail =
                              "The same inputs give different results from call to call: it reads "
                              "memory that it never set, or keeps state."};
}

std::optional<ops::Explanation> ExplainHistory(Experimenter& experimenter,
                                               std::span<const Trial> passed) {
  if (passed.empty()) return std::nullopt;
  const Trial& failing = experimenter.base();
  const auto twin = std::ranges::find_if(
      passed, [&](const Trial& one) { return one.problem.sizes == failing.problem.sizes; });
  Trial earlier = twin == passed.end() ? passed[0] : *twin;
  earlier.problem.focus = failing.problem.focus;
  if (experimenter.Shows(earlier, Symptom::kWrong) &&
      experimenter.Shows(earlier, Symptom::kWrong)) {
    return ops::Explanation{
        Cause::kStateBetweenCalls,
        "Inputs on which it was right before now fail too: it is right only for its first calls."};
  }
  if (twin == passed.end() || !experimenter.IsRight(earlier)) return std::nullopt;
  const auto before = experimenter.Run(earlier);
  const auto after = experimenter.Run(failing);
  // The twin may have the very same inputs, and then two right results are equal too.
  if (!before || before->aborted || !after || !Shows(*after, Symptom::kWrong) ||
      compare::Any(compare::Differences(before->first_piece.actual, after->first_piece.actual,
                                        before->first_piece.tolerance)))
    return std::nullopt;
  return ops::Explanation{
      Cause::kStateBetweenCalls,
      "It gives the result of an earlier call with the same shape, whatever the inputs are now."};
}

bool DependsOnPrefill(Experimenter& experimenter) {
  Trial zeros = experimenter.base();
  Trial large = zeros;
  zeros.buffers.prefill = 0;
  large.buffers.prefill = kLargePrefill;
  const auto marked = experimenter.Run(experimenter.base());
  const auto differs_from_zeros = [&](const Trial& other) {
    return std::ranges::count(Effects(experimenter, zeros, other), true) > marked->unwritten.count;
  };
  // With a beta of 0, only the NaN of the base shows.
  return marked && (differs_from_zeros(large) || differs_from_zeros(experimenter.base()));
}

std::vector<std::string> InputsOverrun(Experimenter& experimenter) {
  std::vector<std::string> names;
  Trial zeros = experimenter.base();
  zeros.buffers.zero_fences = ~0U;
  if (!compare::Any(Changes(experimenter, zeros, experimenter.base()))) return names;
  for (int role = 0; role < zeros.problem.input_count(); ++role) {
    Trial one = zeros;
    one.buffers.zero_fences = ~(1U << role);
    if (compare::Any(Effects(experimenter, zeros, one)))
      names.push_back(zeros.problem.roles[role].name);
  }
  return names;
}

// Rows of the first input and of the output correspond, and no row should reach another.
std::optional<ops::Explanation> ExplainCarry(Experimenter& experimenter, const Trial& small) {
  const auto plain = experimenter.Run(small);
  if (!plain || plain->aborted) return std::nullopt;
  const int64_t width = plain->first_piece.actual.size(-1);
  const int64_t rows = plain->first_piece.actual.numel() / width;
  const Tensor& first_input = plain->inputs[0];
  if (small.problem.roles[0].is_index() || first_input.numel() != rows * first_input.size(-1))
    return std::nullopt;
  const auto rows_reached_by = [&](int64_t row) {
    ops::Inputs inputs = plain->inputs;
    inputs[0] = Clone(inputs[0], LogicalGpu::Host());
    Fill(inputs[0].Reshape({rows, inputs[0].size(-1)}).Select(0, row), 1);
    Trial changed = small;
    changed.given = std::make_shared<const ops::Inputs>(inputs);
    const std::vector<bool> changes = Changes(experimenter, small, changed);
    std::vector<bool> reached(rows);
    for (size_t i = 0; i < changes.size(); ++i)
      reached[i / width] = reached[i / width] || changes[i];
    return reached;
  };
  const compare::Comparison& piece = plain->first_piece;
  if (rows <= kFewestRowsReached ||
      compare::Differences(piece.actual, piece.expected, piece.tolerance)[0])
    return std::nullopt;
  const std::vector<bool> by_first = rows_reached_by(0);
  const std::vector<bool> by_last = rows_reached_by(rows - 1);
  if (!by_first[0] || std::count(by_first.begin(), by_first.end(), true) < kFewestRowsReached ||
      !by_last.back() || std::count(by_last.begin(), by_last.end(), true) > 1) {
    return std::nullopt;
  }
  return ops::Explanation{.cause = Cause::kAccumulatorNotReset,
                          .detail =
                              "The first element is right, and the first row's input reaches later "
                              "rows, but never the other way round: a sum carries over."};
}

std::optional<ops::Explanation> ExplainBuiltInSize(Experimenter& experimenter) {
  for (const std::string& size : experimenter.MovableSizes(true)) {
    if (experimenter.operation().FindSize(size)->axis != "dim") continue;
    std::vector<int64_t> sound;
    for (const int64_t value : kUsualDims) {
      const auto result = experimenter.Run(experimenter.At({{size, value}}));
      if (result && result->passed()) sound.push_back(value);
    }
    if (sound.size() != 1 || sound[0] == kUsualDims[0] || !experimenter.At({{size, sound[0] / 2}}))
      continue;
    return ops::Explanation{
        .cause = Cause::kSizeBuiltIn,
        .detail = fmt::format("It is right at {0}={1} and at none of the other "
                              "values tried. If that is meant, say --shape {0}={1}.",
                              size, sound[0]),
        .suspects = {size}};
  }
  return std::nullopt;
}

std::optional<ops::Explanation> ExplainPrecision(Experimenter& experimenter) {
  std::optional<Trial> trial = experimenter.At({});
  const auto strict = experimenter.Run(trial);
  if (!strict || strict->wrong.count == 0) return std::nullopt;
  compare::Rounding coarse = trial->problem.rounding();
  const bool few_bits = coarse.has_few_bits();
  if (few_bits) {
    // Short sums must be right, or the fault is not in their accumulator.
    ops::Sizes short_sums;
    for (const std::string& size : experimenter.MovableSizes(true))
      short_sums[size] = std::min(trial->problem.size(size),
                                  experimenter.signature().rule(size).Nearest(kShortSum));
    if (!experimenter.IsRight(experimenter.At(short_sums))) return std::nullopt;
    // Nor may the error vanish at round sizes, as that of a tail does.
    const std::optional<Trial> round = RoundShape(experimenter);
    const bool is_long = round && experimenter.operation().Work(round->problem.sizes) >=
                                      experimenter.operation().Work(trial->problem.sizes);
    if (is_long && experimenter.IsRight(round)) return std::nullopt;
    coarse.sum = coarse.stage;
  } else {
    if (strict->wrong.count < kLeastShareOfCoarse * strict->wrong.compared) return std::nullopt;
    if (!IsErrorNoise(experimenter, *trial, *strict)) return std::nullopt;
    coarse = coarse.WithTf32();
  }
  trial->rounding = coarse;
  if (!experimenter.IsRight(trial)) return std::nullopt;
  return ops::Explanation{.cause = Cause::kLowPrecision,
                          .detail = few_bits
                                        ? "Short sums are right, and long ones are off by what an "
                                          "accumulator of the tensors' own type loses; sum in fp32."
                                        : "The errors are everywhere, and as small as those of "
                                          "10-bit arithmetic. If that is meant, say --dtype tf32."};
}

}  // namespace heddle::check
