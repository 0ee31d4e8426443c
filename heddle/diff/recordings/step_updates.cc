#include "heddle/diff/recordings/step_updates.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace heddle::diff {
namespace {

// One run may keep a number in f32.
constexpr double kRoundingOfSettings = 1e-6;
// Optimizers such as Muon round far more coarsely than their gradients do.
constexpr double kLeastLimit = 0.05;
// An update may have this many times the error of its gradient, and of the earlier updates.
constexpr double kGainOverGradient = 8;
constexpr double kGainOverEarlierSteps = 4;
// For a parameter whose gradient was not compared.
constexpr Noise kUnknownNoise{0, 0.4};

// Half a step of the type, by which two ways to write an update may differ in each element.
double RoundingOfWeights(DType dtype) {
  if (dtype == DType::kF64 || dtype == DType::kF32) return 0x1p-23;
  return dtype == DType::kF16 ? 0x1p-11 : 0x1p-8;
}

bool IsHeld(const Holdings& holdings) {
  return std::ranges::any_of(holdings, [](const Holding& one) { return one.settings != nullptr; });
}

void DescribeUpdate(const ParameterPair& pair, const SummaryPair& update, Finding& finding) {
  std::string how = fmt::format(
      "its norm is {:.4g} against {:.4g}, and it is off by {} or more", update.actual.norm,
      update.expected.norm, Percent(std::max(ErrorOfNorm(update, 1, 0), ErrorOfSum(update, 1, 0))));
  finding.detail =
      "Look at the optimizer's state, at how shards are gathered after it, and at what else writes "
      "the weight before the next forward pass.";
  if (update.actual.norm == 0) {
    finding.cause = Cause::kNotUpdated;
    how = "it is zero";
    if (!IsHeld(pair.actual))
      finding.detail =
          "No optimizer updates it. One may hold a tensor that the model has since replaced.";
  } else if (update.expected.norm == 0) {
    how = "it should be zero";
    if (IsHeld(pair.actual) && !IsHeld(pair.expected)) {
      finding.cause = Cause::kOptimizerDiffers;
      finding.detail = "Only the actual run gives it to an optimizer.";
    }
  }
  finding.summary = fmt::format("the update of {} is the first to differ in step {}: {}{}",
                                FullName(pair.name), finding.step, how, OnRanks(finding));
}

}  // namespace

std::optional<Finding> JudgeSettings(const Step& actual, const std::vector<ParameterPair>& pairs,
                                     int ranks) {
  for (const ParameterPair& pair : pairs) {
    const auto held = std::ranges::find_if(pair.expected, &Holding::settings);
    for (const auto& [key, wanted] : held == pair.expected.end() ? Settings() : *held->settings) {
      std::vector<int> bad;
      double found = 0;
      for (const Holding& one : pair.actual) {
        if (one.settings == nullptr || !one.settings->contains(key)) continue;
        if (std::abs(one.settings->at(key) - wanted) <= kRoundingOfSettings * std::abs(wanted))
          continue;
        found = bad.empty() ? one.settings->at(key) : found;
        bad.push_back(one.form.rank);
      }
      if (bad.empty()) continue;
      const bool is_rate = key == "lr";
      Finding finding = StepFinding(actual, is_rate ? "learning_rate" : key, bad, ranks);
      finding.cause = is_rate ? Cause::kLearningRateDiffers : Cause::kOptimizerDiffers;
      finding.summary = fmt::format("the {} of {} in step {} is {:.6g}, and should be {:.6g}{}",
                                    is_rate ? "learning rate" : key, FullName(pair.name),
                                    finding.step, found, wanted, OnRanks(finding));
      finding.detail = is_rate ? "Look at how often the scheduler steps, and whether the rate "
                                 "depends on the number of ranks."
                               : "Look at how the parameters are put into the optimizer's groups.";
      std::tie(finding.module, finding.tensor) = pair.name;
      return finding;
    }
  }
  return std::nullopt;
}

// Sums add up, so a weight's next one follows from its last and that of its update.
std::optional<Finding> UpdateJudge::FindForeignWrite(const Step& actual, const ParameterPair& pair,
                                                     double rounding, History& history) const {
  constexpr double kRoundingsOfSum = 32;
  const auto weights = PairSummaries(pair.actual, pair.expected, &Holding::weight);
  const auto updates = PairSummaries(pair.actual, pair.expected, &Holding::update);
  const auto gap_of = [](const SummaryPair& one) {
    return one.actual.sum.value_or(NAN) - one.expected.sum.value_or(NAN);
  };
  const std::vector<double> gaps = std::exchange(history.gaps, {});
  std::vector<int> bad;
  for (size_t at = 0; at < weights.size() && weights.size() == updates.size(); ++at) {
    const double gap = gap_of(weights[at]);
    history.gaps.push_back(gap + gap_of(updates[at]));
    // A write that both runs make, such as a clamp, moves the gap by a part of their difference.
    const double limit =
        kRoundingsOfSum * rounding + updates[at].expected.norm * (kLeastLimit + history.error);
    if (gaps.size() != weights.size() || !(std::abs(gap - gaps[at]) > limit + std::abs(gaps[at])))
      continue;
    bad.insert(bad.end(), weights[at].ranks.begin(), weights[at].ranks.end());
  }
  if (bad.empty()) return std::nullopt;
  Finding finding = StepFinding(actual, "weight", bad, comparer_.actual().ranks());
  std::tie(finding.module, finding.tensor) = pair.name;
  finding.cause = Cause::kWeightsDiffer;
  finding.summary = fmt::format("{} is changed before the update of step {} in one run alone{}",
                                FullName(pair.name), finding.step, OnRanks(finding));
  finding.detail = "Look for what writes it between the forward pass and the optimizer.";
  return finding;
}

// Adam gives a full step to an element whose gradient is mostly rounding, in either direction. That
// hardly shows in most weights, but one that starts at zero, as in LoRA, is nothing but such steps.
void UpdateJudge::AllowForDrift(const ParameterPair& pair, const Noise& noise) {
  const auto is_adaptive = [](const Holding& one) {
    return one.settings != nullptr && one.settings->contains("eps");
  };
  const double update = NormOf(pair.expected, &Holding::update).value_or(0);
  const double weight = NormOf(pair.expected, &Holding::weight).value_or(0);
  if (!(update > 0) || noise.share == 0 || std::ranges::none_of(pair.expected, is_adaptive)) return;
  const double share_of_weight = update / std::max(weight, update);
  const double drift = std::min(2 * std::sqrt(noise.share), 1.0) * share_of_weight;
  compare::ErrorBudget& budget = comparer_.budget();
  if (pair.expected[0].form.whole().size() >= 2) {
    budget.Accept({drift / 2, share_of_weight / 2});
  } else if (drift > budget.rounding()) {
    // A bias of keys is all rounding, and does nothing. So a vector widens no limit.
    loose_.insert(pair.name.first);
  }
}

std::optional<Finding> UpdateJudge::Judge(const Step& actual,
                                          const std::vector<ParameterPair>& pairs,
                                          const std::map<ParameterName, Noise>& noise) {
  for (const ParameterPair& pair : pairs) {
    History& history = histories_[pair.name];
    const Noise now = noise.contains(pair.name) ? noise.at(pair.name) : kUnknownNoise;
    history.noise = {std::max(history.noise.error, now.error),
                     std::max(history.noise.share, now.share)};
    const double rounding = NormOf(pair.expected, &Holding::weight).value_or(0) *
                            std::max(RoundingOfWeights(pair.actual[0].form.dtype),
                                     RoundingOfWeights(pair.expected[0].form.dtype));
    if (auto written = FindForeignWrite(actual, pair, rounding, history)) return written;
    const bool is_whole = !WholesOf(pair.expected).empty();
    const double base = kLeastLimit + kGainOverGradient * history.noise.error +
                        kGainOverEarlierSteps * history.error;
    std::vector<int> bad;
    std::optional<SummaryPair> first;
    for (const SummaryPair& one : PairSummaries(pair.actual, pair.expected, &Holding::update)) {
      if (!std::isfinite(one.expected.norm)) continue;
      comparer_.coverage().updates.insert(pair.name);
      const double size = std::max(one.expected.norm, one.actual.norm / 2);
      const double limit = base + (size > 0 ? rounding / size : 0);
      const double of_norm = ErrorOfNorm(one, 1, size);
      const double of_sum = ErrorOfSum(one, 1, size);
      const bool is_skipped = one.actual.norm == 0 && one.expected.norm > rounding &&
                              !IsHeld(pair.actual) && IsHeld(pair.expected);
      if (!is_skipped && of_norm <= limit + history.noise.share &&
          of_sum <= limit + 2 * std::sqrt(history.noise.share)) {
        history.error = std::max({history.error, of_norm, of_sum});
        continue;
      }
      first = first.value_or(one);
      bad.insert(bad.end(), one.ranks.begin(), one.ranks.end());
    }
    if (!first) {
      if (is_whole && noise.contains(pair.name)) AllowForDrift(pair, now);
      continue;
    }
    Finding finding = StepFinding(actual, "update", bad, comparer_.actual().ranks());
    std::tie(finding.module, finding.tensor) = pair.name;
    DescribeUpdate(pair, *first, finding);
    return finding;
  }
  return std::nullopt;
}

}  // namespace heddle::diff
