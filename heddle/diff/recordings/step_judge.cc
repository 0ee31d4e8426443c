#include "heddle/diff/recordings/step_judge.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "heddle/core/text.h"

namespace heddle::diff {
namespace {

// Training amplifies rounding. Once the typical gradient is this far off, the next may be anywhere.
constexpr double kErrorOfParting = 0.08;
// From then on, a fault must make the typical parameter's norm this many times larger or smaller,
// for so many steps in a row.
constexpr double kLeastRatioOnceParted = 1.5;
constexpr int kLeastStreak = 20;

Aliases AliasesOf(const MomentComparer& comparer) {
  Aliases aliases;
  aliases.Add(comparer.expected().logs());
  aliases.Add(comparer.actual().logs());
  return aliases;
}

DiffReport::StepFigures FiguresOf(const Step& step) {
  const double unclipped = TotalNorm(step, &Holding::unclipped);
  DiffReport::StepFigures figures{
      step.Loss(), std::isnan(unclipped) ? TotalNorm(step, &Holding::gradient) : unclipped, NAN};
  for (const auto& [name, holdings] : step.parameters) {
    for (const Holding& one : holdings) {
      if (one.settings != nullptr && one.settings->contains("lr"))
        figures.learning_rate = std::fmax(figures.learning_rate, one.settings->at("lr"));
    }
  }
  return figures;
}

double RoundingOfStart(const Holdings& ours, const Holdings& theirs) {
  constexpr double kRoundingOfSummary = 1e-4;
  constexpr double kRoundingOfNarrow = 0x1p-7;
  const bool is_narrow = std::min(SizeOf(ours[0].form.dtype), SizeOf(theirs[0].form.dtype)) < 4;
  return is_narrow ? kRoundingOfNarrow : kRoundingOfSummary;
}

// A fused weight is often reordered before it is sharded. It then keeps its norm, but not its sum.
std::set<ParameterName> FindReordered(const Step& actual, const Step& expected) {
  const auto is_shard = [](const Holding& one) { return one.form.shape != one.form.whole(); };
  std::set<ParameterName> names;
  for (const ParameterPair& pair : PairParameters(actual, expected)) {
    if (std::ranges::none_of(pair.actual, is_shard) &&
        std::ranges::none_of(pair.expected, is_shard))
      continue;
    const double limit = RoundingOfStart(pair.actual, pair.expected);
    for (const SummaryPair& one : PairSummaries(pair.actual, pair.expected, &Holding::weight)) {
      if (ErrorOfNorm(one, 1, 0) <= limit && ErrorOfSum(one, 1, 0) > limit) names.insert(pair.name);
    }
  }
  return names;
}

Step WithoutSums(Step step, const std::set<ParameterName>& names) {
  for (auto& [name, holdings] : step.parameters) {
    if (!names.contains(name)) continue;
    for (Holding& one : holdings) {
      for (const Quantity quantity : {&Holding::weight, &Holding::gradient, &Holding::update}) {
        if (one.*quantity) (one.*quantity)->sum.reset();
      }
    }
  }
  return step;
}

}  // namespace

StepJudge::StepJudge(MomentComparer& comparer, DiffReport& report)
    : comparer_(comparer),
      report_(report),
      aliases_(AliasesOf(comparer)),
      actual_start_(LoadStart(comparer.actual().logs(), aliases_)),
      expected_start_(LoadStart(comparer.expected().logs(), aliases_)),
      reordered_(FindReordered(actual_start_, expected_start_)),
      gradients_(comparer, actual_start_, expected_start_),
      updates_(comparer),
      count_(
          std::min(CountSteps(comparer.actual().logs()), CountSteps(comparer.expected().logs()))) {
  if (CountSteps(comparer.expected().logs()) == 0) return;
  for (const auto& [name, holdings] :
       LoadStep(comparer.expected().logs(), 0, aliases_).parameters) {
    if (!std::ranges::all_of(holdings, &Holding::lacks_gradient))
      comparer.coverage().trained.insert(name);
  }
}

int StepJudge::next_number() const {
  for (const RankLog& log : comparer_.actual().logs().ranks) {
    if (next_ < log.steps.size()) return log.steps[next_].number;
  }
  return 0;
}

GradientVerdict StepJudge::JudgeNext() {
  const Step actual = WithoutSums(LoadStep(comparer_.actual().logs(), next_, aliases_), reordered_);
  const Step expected = LoadStep(comparer_.expected().logs(), next_, aliases_);
  ++next_;
  report_.steps.emplace_back(FiguresOf(actual), FiguresOf(expected));
  const std::vector<ParameterPair> pairs = PairParameters(actual, expected);
  for (const ParameterPair& pair : pairs) {
    comparer_.budget().Widen({}, pair.actual[0].form.dtype, pair.expected[0].form.dtype);
  }
  GradientVerdict verdict;
  if (auto split = JudgeSkips(actual, expected)) verdict.findings.push_back(std::move(*split));
  if (was_skipped_) return verdict;
  if (parted_at_ == 0) verdict = gradients_.Judge(actual, expected, pairs);
  report_.trials += verdict.compared;
  if (!verdict.findings.empty()) return verdict;
  std::optional<Finding> found = JudgeSettings(actual, pairs, comparer_.actual().ranks());
  if (!found)
    found =
        parted_at_ > 0 ? JudgeParted(actual, pairs) : updates_.Judge(actual, pairs, verdict.noise);
  if (found) verdict.findings.push_back(std::move(*found));
  is_in_doubt_ = verdict.is_in_doubt;
  if (!is_in_doubt_ && verdict.typical_error > kErrorOfParting && next_ > 1 &&
      !comparer_.has_own_tolerance())
    parted_at_ = actual.number + 2;
  return verdict;
}

std::optional<Finding> StepJudge::JudgeSkips(const Step& actual, const Step& expected) {
  was_skipped_ = false;
  if (!comparer_.actual().logs().facts.contains("loss scaler") &&
      !comparer_.expected().logs().facts.contains("loss scaler"))
    return std::nullopt;
  const std::map<int, bool> skips = actual.Skips();
  std::vector<int> ranks;
  for (const auto& [rank, has_skipped] : skips) {
    if (has_skipped) ranks.push_back(rank);
  }
  const bool is_expected =
      std::ranges::any_of(expected.Skips(), [](auto one) { return one.second; });
  was_skipped_ = is_expected || !ranks.empty();
  skipped_ += was_skipped_ ? 1 : 0;
  if (!ranks.empty() && ranks.size() < skips.size()) {
    Finding finding = StepFinding(actual, "update", ranks, comparer_.actual().ranks());
    finding.cause = Cause::kNotUpdated;
    finding.summary = fmt::format("the loss scaler skips step {}{}, while other ranks update",
                                  finding.step, OnRanks(finding));
    finding.detail = "The ranks must agree on whether a gradient has overflowed.";
    return finding;
  }
  if (is_expected == ranks.empty() && parted_at_ == 0) {
    lone_skip_ = fmt::format(
        "the loss scaler skips step {} in the {} run alone. A right layout may overflow at another "
        "scale, so the rest cannot be compared. Record both with a lower first scale, or in bf16.",
        actual.number + 1, is_expected ? "expected" : "actual");
  }
  return std::nullopt;
}

std::optional<Finding> StepJudge::JudgeParted(const Step& actual,
                                              const std::vector<ParameterPair>& pairs) {
  const std::optional<double> unclipped = TypicalRatio(pairs, &Holding::unclipped);
  for (const auto& [quantity, ratio] :
       {std::pair{"gradient", unclipped ? unclipped : TypicalRatio(pairs, &Holding::gradient)},
        {"update", TypicalRatio(pairs, &Holding::update)}}) {
    Streak& streak = streaks_[quantity];
    const bool is_off = ratio && std::max(*ratio, 1 / *ratio) > kLeastRatioOnceParted;
    const bool is_larger = ratio > 1.0;
    streak = {is_off ? (is_larger == streak.is_larger ? streak.length : 0) + 1 : 0, is_larger};
    if (streak.length < kLeastStreak) continue;
    Finding finding = StepFinding(actual, quantity, {}, comparer_.actual().ranks());
    finding.step -= kLeastStreak - 1;
    finding.summary = fmt::format("from step {} on, the typical {} is {:.2g} x expected",
                                  finding.step, quantity, *ratio);
    finding.detail = fmt::format(
        "Rounding has driven the runs apart since step {}, so only sizes are compared. These have "
        "differed for {} steps in a row.",
        parted_at_, kLeastStreak);
    return finding;
  }
  return std::nullopt;
}

void StepJudge::BlameStartingWeights(const std::string& module, Finding& finding) {
  for (auto name = expected_start_.order.rbegin(); name != expected_start_.order.rend(); ++name) {
    if ((!module.empty() && name->first != module) || !actual_start_.parameters.contains(*name))
      continue;
    const Holdings& ours = actual_start_.parameters.at(*name);
    const Holdings& theirs = expected_start_.parameters.at(*name);
    // Shards of unknown place may differ by their layout alone, which only a module's result
    // refutes.
    if (module.empty() && ours[0].form.whole() != theirs[0].form.whole()) continue;
    const double limit = RoundingOfStart(ours, theirs);
    bool differs = std::ranges::any_of(
        PairSummaries(ours, theirs, &Holding::weight), [&](const SummaryPair& one) {
          return std::max(ErrorOfNorm(one, 1, 0), ErrorOfSum(one, 1, 0)) > limit;
        });
    if (!WholesOf(ours).empty() && !WholesOf(theirs).empty()) {
      const Joiner::Aim aim{.limit = {limit, limit}, .may_be_terms = false};
      const Joined joined = comparer_.joiner().Join(WholesOf(ours), WholesOf(theirs), aim);
      differs = !joined.parts.empty() && !IsWithin(joined.distance, aim.limit);
    }
    if (!differs) continue;
    finding.cause = Cause::kWeightsDiffer;
    finding.module = name->first;
    finding.summary =
        fmt::format("the weights of {} already differ: {}", name->first, name->second);
    finding.detail =
        "Look at how they are seeded, loaded or split. `heddle launch --like` gives one run the "
        "other's.";
    return;
  }
}

void StepJudge::DescribeCoverage() const {
  if (next_ == 0) return;
  const Coverage& coverage = comparer_.coverage();
  report_.tried.push_back(fmt::format(
      "{}: the gradients of {}, and the updates of {}", Count(static_cast<int64_t>(next_), "step"),
      Count(std::ssize(coverage.gradients), "parameter"), coverage.updates.size()));
  const size_t most =
      std::max(CountSteps(comparer_.actual().logs()), CountSteps(comparer_.expected().logs()));
  if (most > count_) {
    report_.not_tried.push_back(fmt::format("the steps after {}, which only one run has", count_));
  }
  if (!reordered_.empty() && report_.passed()) {
    report_.not_tried.push_back(fmt::format(
        "more than the norms in the summaries of {} in another order, such as {}",
        Count(std::ssize(reordered_), "weight"), OneLine(FullName(*reordered_.begin()))));
  }
  if (skipped_ > 0) {
    report_.not_tried.push_back(
        fmt::format("the gradients of {} that a loss scaler skipped", Count(skipped_, "step")));
  }
  if (is_in_doubt_ && report_.passed()) {
    report_.not_tried.emplace_back(
        "whether a gradient that is far off in the last step stays so; record more steps");
  }
  if (parted_at_ > 0 && static_cast<size_t>(parted_at_) <= next_) {
    report_.not_tried.push_back(fmt::format(
        "from step {} on, anything but the optimizer's settings and a lasting factor of {} or "
        "more, as rounding has driven the runs apart",
        parted_at_, kLeastRatioOnceParted));
  }
}

}  // namespace heddle::diff
