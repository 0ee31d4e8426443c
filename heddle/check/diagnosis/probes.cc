#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "heddle/check/diagnosis/rules.h"
#include "heddle/kernels/copy.h"

namespace heddle::check {
namespace {

// Which elements of the output differ between two trials. Empty if either crashes.
std::vector<bool> Changes(Lab& lab, const Trial& a, const Trial& b) {
  const auto first = lab.Run(a);
  const auto second = lab.Run(b);
  if (!first || !second || first->aborted || second->aborted) return {};
  return Differences(first->first_piece.actual, second->first_piece.actual,
                     first->first_piece.tolerance);
}

// Those that differ twice over, so that a race which strikes once is not taken for an effect.
std::vector<bool> Effects(Lab& lab, const Trial& a, const Trial& b) {
  std::vector<bool> changes = Changes(lab, a, b);
  if (!Any(changes)) return changes;
  const std::vector<bool> again = Changes(lab, a, b);
  for (size_t i = 0; i < again.size(); ++i) changes[i] = changes[i] && again[i];
  return changes;
}

}  // namespace

std::optional<Explanation> ExplainVariation(Lab& lab, bool has_failed) {
  Trial trial = lab.base();
  // A race that strikes rarely shows as one failure among runs that pass.
  const bool should_fail = has_failed || trial.repeats > 3;
  const int runs = std::max(std::exchange(trial.repeats, 1), should_fail ? 4 : 2);
  std::optional<Comparison> first;
  bool varies = false;
  for (int run = 0; run < runs && !varies; ++run) {
    const auto result = lab.Run(trial);
    if (!result || result->aborted) continue;
    if (!first) first = result->first_piece;
    varies = (should_fail && !Shows(*result, Symptom::kWrong)) ||
             Any(Differences(first->actual, result->first_piece.actual, first->tolerance));
  }
  if (!varies) return std::nullopt;
  if (lab.kernel().runs_in_parallel()) {
    return Explanation{
        .cause = "missing_barrier",
        .detail = "The same inputs give different results from run to run: threads race."};
  }
  return Explanation{.cause = "state_between_calls",
                     .detail =
                         "The same inputs give different results from call to call: it reads "
                         "memory that it never set, or keeps state."};
}

bool DependsOnPrefill(Lab& lab) {
  Trial zeros = lab.base();
  Trial large = zeros;
  zeros.surroundings.prefill = 0;
  large.surroundings.prefill = 1000;
  const auto marked = lab.Run(lab.base());
  const std::vector<bool> changes = Effects(lab, zeros, large);
  return marked && std::count(changes.begin(), changes.end(), true) > marked->unwritten.count;
}

std::vector<std::string> InputsOverrun(Lab& lab) {
  std::vector<std::string> names;
  Trial zeros = lab.base();
  zeros.surroundings.zero_fences = ~0U;
  if (!Any(Changes(lab, zeros, lab.base()))) return names;
  for (int role = 0; role < zeros.problem.input_count(); ++role) {
    Trial one = zeros;
    one.surroundings.zero_fences = ~(1U << role);
    if (Any(Effects(lab, zeros, one))) names.push_back(zeros.problem.roles[role].name);
  }
  return names;
}

// Rows of the first input and of the output correspond, and no row should reach another.
std::optional<Explanation> ExplainCarry(Lab& lab, const Trial& small) {
  const auto plain = lab.Run(small);
  if (!plain || plain->aborted) return std::nullopt;
  const int64_t width = plain->first_piece.actual.size(-1);
  const int64_t rows = plain->first_piece.actual.numel() / width;
  const auto rows_reached_by = [&](int64_t row) {
    Inputs inputs = plain->inputs;
    inputs[0] = Clone(inputs[0], LogicalGpu::Host());
    Fill(inputs[0].Reshape({rows, inputs[0].size(-1)}).Select(0, row), 1);
    Trial changed = small;
    changed.given = std::make_shared<const Inputs>(inputs);
    const std::vector<bool> changes = Changes(lab, small, changed);
    std::vector<bool> reached(rows);
    for (size_t i = 0; i < changes.size(); ++i)
      reached[i / width] = reached[i / width] || changes[i];
    return reached;
  };
  const Comparison& piece = plain->first_piece;
  if (rows < 4 || Differences(piece.actual, piece.expected, piece.tolerance)[0])
    return std::nullopt;
  const std::vector<bool> by_first = rows_reached_by(0);
  const std::vector<bool> by_last = rows_reached_by(rows - 1);
  if (!by_first[0] || std::count(by_first.begin(), by_first.end(), true) < 3 || !by_last.back() ||
      std::count(by_last.begin(), by_last.end(), true) > 1) {
    return std::nullopt;
  }
  return Explanation{.cause = "accumulator_not_reset",
                     .detail =
                         "The first element is right, and the first row's input reaches later "
                         "rows, but never the other way round: a sum carries over."};
}

std::optional<Explanation> ExplainBuiltInSize(Lab& lab) {
  for (const std::string& size : lab.MovableSizes(true)) {
    if (lab.operation().FindSize(size)->axis != "dim") continue;
    std::vector<int64_t> sound;
    for (const int64_t value : {8, 16, 32, 64, 80, 96, 128, 256}) {
      const auto result = lab.Run(lab.At({{size, value}}));
      if (result && result->passed()) sound.push_back(value);
    }
    if (sound.size() != 1 || sound[0] == 8 || !lab.At({{size, sound[0] / 2}})) continue;
    return Explanation{.cause = "size_built_in",
                       .detail = fmt::format("It is right at {0}={1} and at none of the other "
                                             "values tried. If that is meant, say --shape {0}={1}.",
                                             size, sound[0]),
                       .suspects = {size}};
  }
  return std::nullopt;
}

std::optional<Explanation> ExplainPrecision(Lab& lab) {
  std::optional<Trial> trial = lab.At({});
  const auto strict = lab.Run(trial);
  if (!strict || strict->wrong.count == 0) return std::nullopt;
  Rounding coarse = Rounding::Of(trial->problem);
  const bool few_bits = coarse.stage > 1e-10;
  if (few_bits) {
    // Short sums must be right, or the fault is not in their accumulator.
    Sizes short_sums;
    for (const std::string& size : lab.MovableSizes(true))
      short_sums[size] = std::min(trial->problem.size(size), lab.call().rule(size).Nearest(7));
    if (!lab.IsRight(lab.At(short_sums))) return std::nullopt;
    coarse.sum = coarse.stage;
  } else {
    if (strict->wrong.count < strict->wrong.compared / 2) return std::nullopt;
    coarse.stage = 0x1p-20;
  }
  trial->rounding = coarse;
  if (!lab.IsRight(trial)) return std::nullopt;
  return Explanation{.cause = "low_precision",
                     .detail = few_bits ? "Short sums are right, and long ones are off by what an "
                                          "accumulator of the tensors' own type loses; sum in fp32."
                                        : "The errors are everywhere, and as small as those of "
                                          "10-bit arithmetic. If that is meant, say --dtype tf32."};
}

}  // namespace heddle::check
