#include "heddle/diff/recordings/parameter_pairs.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "heddle/compare/describe.h"
#include "heddle/core/statistics.h"

namespace heddle::diff {
namespace {

// The floor of a gradient, as a share of the largest in its module and of the model's typical one.
constexpr double kShareOfLargest = 0.5;
constexpr double kShareOfTypical = 0.01;
// The error of a sum with random factors is about that of the tensor, and by chance several times
// as much.
constexpr double kSpreadOfSum = 4;
constexpr double kTiny = 1e-300;

double Relative(double actual, double expected, double size) {
  if (actual == expected || (!std::isfinite(actual) && !std::isfinite(expected))) return 0;
  const double error = std::abs(actual - expected) / std::max(size, kTiny);
  return std::isnan(error) ? INFINITY : error;
}

}  // namespace

double ParameterPair::LeastNorm(const SummaryPair& pair) const {
  return floor * std::sqrt(pair.elements);
}

std::vector<ParameterPair> PairParameters(const Step& actual, const Step& expected) {
  std::vector<ParameterPair> pairs;
  std::map<std::string, double> largest;
  std::vector<double> sizes;
  for (const ParameterName& name : expected.order) {
    if (!actual.parameters.contains(name)) continue;
    const Holdings& ours = actual.parameters.at(name);
    const Holdings& theirs = expected.parameters.at(name);
    pairs.push_back({name, ours, theirs, PairSummaries(ours, theirs, &Holding::gradient)});
    for (const SummaryPair& own : PairSummaries(theirs, theirs, &Holding::gradient)) {
      const double size = own.expected.norm / std::sqrt(own.elements);
      if (!std::isfinite(size) || size == 0) continue;
      sizes.push_back(size);
      largest[name.first] = std::max(largest[name.first], size);
    }
  }
  const double least = sizes.empty() ? 0 : kShareOfTypical * Median(sizes);
  for (ParameterPair& pair : pairs)
    pair.floor = std::max(kShareOfLargest * largest[pair.name.first], least);
  return pairs;
}

double ErrorOfNorm(const SummaryPair& pair, double factor, double least_norm) {
  return Relative(pair.actual.norm / factor, pair.expected.norm,
                  std::max(pair.expected.norm, least_norm));
}

double ErrorOfSum(const SummaryPair& pair, double factor, double least_norm) {
  // A sum in f16 may overflow where no element does.
  if (!pair.actual.sum || !pair.expected.sum ||
      !std::isfinite(*pair.actual.sum + *pair.expected.sum))
    return 0;
  return Relative(*pair.actual.sum / factor, *pair.expected.sum,
                  kSpreadOfSum * std::max(pair.expected.norm, least_norm));
}

std::optional<double> TypicalRatio(const std::vector<ParameterPair>& pairs, Quantity quantity) {
  constexpr double kLeastShareOfFloor = 0.1;
  std::vector<double> ratios;
  for (const ParameterPair& pair : pairs) {
    const auto is_rounding = [&](const SummaryPair& one) {
      return one.expected.norm < kLeastShareOfFloor * pair.LeastNorm(one);
    };
    if (std::ranges::any_of(pair.gradients, is_rounding)) continue;
    for (const SummaryPair& one : PairSummaries(pair.actual, pair.expected, quantity)) {
      const double ratio = one.actual.norm / one.expected.norm;
      if (std::isfinite(ratio) && ratio > 0) ratios.push_back(ratio);
    }
  }
  return ratios.empty() ? std::nullopt : std::optional(Median(ratios));
}

double TotalNorm(const Step& step, Quantity quantity) {
  std::optional<double> total;
  for (const auto& [name, holdings] : step.parameters) {
    if (const auto norm = NormOf(holdings, quantity)) total = std::hypot(total.value_or(0), *norm);
  }
  return total.value_or(NAN);
}

Finding StepFinding(const Step& step, std::string quantity, const std::vector<int>& ranks,
                    int all_ranks) {
  std::vector<bool> marked(all_ranks, ranks.empty());
  for (const int rank : ranks) marked[rank] = true;
  return {.bad = {.axes = {{"rank", all_ranks, ToRanges(marked)}}},
          .step = step.number + 1,
          .quantity = std::move(quantity)};
}

std::string OnRanks(const Finding& finding) {
  const BadAxis& ranks = finding.bad.axes[0];
  const int64_t count = CountIndices(ranks.ranges);
  if (ranks.size == 1) return "";
  if (count == ranks.size) return ", on every rank";
  return std::string(count > 1 ? ", on ranks " : ", on rank ") + FormatRanges(ranks.ranges);
}

std::string Percent(double share) {
  constexpr double kMostShown = 1e4;
  if (share > kMostShown) return "over a million percent";
  return share < 0.1 ? fmt::format("{:.2g}%", 100 * share) : fmt::format("{:.0f}%", 100 * share);
}

}  // namespace heddle::diff
