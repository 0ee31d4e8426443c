#include "heddle/diff/recordings/step_gradients.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "heddle/core/statistics.h"
#include "heddle/core/text.h"
#include "heddle/kernels/copy.h"

namespace heddle::diff {
namespace {

using compare::Dot;

// One fault spoils the gradients of many parameters, and a few show its reach.
constexpr size_t kMostFindings = 3;
// The CPU adds up a large gradient's squares in order, so its f32 norm is this far off, and with it
// every clipped gradient.
constexpr double kRoundingOfNorm = 0x1p-8;
// An error may be this many times the largest of the earlier steps.
constexpr double kGainOverEarlierSteps = 4;
// Once the weights differ by rounding, a ReLU or a router may tip in one run alone. That moves a
// gradient by a few percent, whatever the type.
constexpr double kLeastLimitOfLaterSteps = 0.05;
// In a small batch it may move one by far more, for a step. So where there are only summaries, a
// gradient must be this many limits off for so many steps, unless the typical one is far off.
constexpr double kLimitsOfSuspect = 2;
constexpr size_t kStepsOfSuspect = 3;
constexpr double kTypicalErrorOfFault = 0.15;
// In 16 bits a ReLU tips somewhere in every batch, and that may change much of one row.
constexpr double kLeastLimitOfNarrowRow = 0.9;
// An element is mostly rounding if its error is over this share of it.
constexpr double kNoisyElement = 0.5;
// Without whole gradients, a vector may be a fused bias, whose third for the keys is all rounding.
constexpr double kNoisyShareOfVector = 0.4;
// A bias of a gradient counts from this size, since all of its rows share the loss's rounding.
constexpr double kLeastBias = 0.03;

double NoisyShare(const Joined& joined) {
  double noisy = 0;
  double live = 0;
  for (const compare::Part& part : joined.parts) {
    const std::vector<double> own = ToValues(part.value);
    const std::vector<double> wanted =
        ToValues(joined.expected.Slice(part.offset, part.value.shape()));
    for (size_t i = 0; i < own.size(); ++i) {
      if (own[i] != 0 || wanted[i] != 0) ++live;
      if (std::abs(own[i] - wanted[i]) > kNoisyElement * std::abs(wanted[i])) ++noisy;
    }
  }
  return noisy / std::max(live, 1.0);
}

bool Lacks(const Holdings& holdings) {
  const auto lacks = [](const Holding& one) { return one.lacks_gradient; };
  const auto has = [](const Holding& one) {
    return !one.lacks_gradient && (one.gradient || one.whole);
  };
  return std::ranges::any_of(holdings, lacks) && std::ranges::none_of(holdings, has);
}

// A parameter that both runs have, and that only one of them gives a gradient.
std::optional<Finding> FindMissingGradient(const Step& step,
                                           const std::vector<ParameterPair>& pairs, int ranks) {
  constexpr size_t kNamesShown = 3;
  for (const bool is_missing : {true, false}) {
    std::vector<const ParameterPair*> odd;
    bool has_any = false;
    for (const ParameterPair& pair : pairs) {
      const Holdings& without = is_missing ? pair.actual : pair.expected;
      const Holdings& with = is_missing ? pair.expected : pair.actual;
      if (!Lacks(without)) has_any = true;
      if (Lacks(without) && NormOf(with, &Holding::gradient) > 0) odd.push_back(&pair);
    }
    // A framework may keep every gradient where the recorder does not look.
    if (odd.empty() || !has_any) continue;
    std::vector<std::string> names;
    for (const ParameterPair* pair : odd) names.push_back(FullName(pair->name));
    Finding finding = StepFinding(step, "gradient", {}, ranks);
    finding.cause = Cause::kMissingGradient;
    finding.summary = fmt::format("only the {} run has a gradient for {}",
                                  is_missing ? "expected" : "actual", JoinSome(names, kNamesShown));
    finding.detail =
        "Both runs have the parameter. In the other it is frozen, or cut off from the loss.";
    std::tie(finding.module, finding.tensor) = odd[0]->name;
    return finding;
  }
  return std::nullopt;
}

}  // namespace

// One parameter's gradients, with the actual one divided by some factor.
struct StepGradientJudge::Match {
  // Of a replica or a box: the products of the actual and the expected values, before that
  // division.
  struct Products {
    std::vector<int> ranks;
    double aa, ae, ee;
    double least;  // Of ee.
  };

  bool is_compared = false;
  bool agrees = true;
  double closest_call = 0;
  double error = 0;
  Noise noise;
  std::vector<int> bad_ranks;
  std::vector<Products> products;
  std::optional<Joined> joined;
};

StepGradientJudge::Match StepGradientJudge::Compare(const ParameterPair& pair, double factor,
                                                    Terms terms) {
  Match match;
  if (Lacks(pair.actual) || Lacks(pair.expected)) return match;
  for (const SummaryPair& one : pair.gradients) {
    const double least = pair.LeastNorm(one);
    const double error = std::max(ErrorOfNorm(one, factor, least), ErrorOfSum(one, factor, least));
    const double own_error = std::max(ErrorOfNorm(one, factor, 0), ErrorOfSum(one, factor, 0));
    match.is_compared = true;
    match.error = std::max(match.error, error);
    match.noise.error = std::max(match.noise.error, own_error);
    if (error > limit_.typical)
      match.bad_ranks.insert(match.bad_ranks.end(), one.ranks.begin(), one.ranks.end());
    // The angle between the two is known only as far as their sums show it.
    const double ours = one.actual.norm;
    const double theirs = one.expected.norm;
    const double angle = ours > 0 && theirs > 0 ? ErrorOfSum(one, ours / theirs, 0) : 0;
    match.products.push_back({one.ranks, ours * ours, ours * theirs * (1 - angle * angle / 2),
                              theirs * theirs, least * least});
  }
  match.agrees = match.bad_ranks.empty();
  match.closest_call = match.error / limit_.typical;
  match.noise.share =
      pair.expected[0].form.whole().size() < 2 ? kNoisyShareOfVector : match.noise.error;
  const Pieces ours = WholesOf(pair.actual);
  const Pieces theirs = WholesOf(pair.expected);
  if (ours.empty() || theirs.empty()) return match;

  Joined joined = comparer_.joiner().Join(ours, theirs,
                                          {.limit = limit_,
                                           .floor = pair.floor,
                                           .factor = factor,
                                           .may_be_terms = terms == Terms::kAdded,
                                           .may_be_mean = true});
  const bool is_scaled = steps_ == 0 && joined.distance.bias > kLeastBias &&
                         comparer_.budget().IsScaled(joined.distance, {});
  const bool agrees = IsWithin(joined.distance, limit_) && !is_scaled;
  const bool is_guess =
      joined.layout == Joined::Layout::kGuessedSplit || (ours[0].whole() != theirs[0].whole());
  if (joined.parts.empty() || (!agrees && is_guess && IsLayoutUnknown(pair.name))) {
    comparer_.coverage().by_norm_alone.insert(FullName(pair.name));
    return match;
  }
  const double size = std::sqrt(Dot(joined.expected, joined.expected));
  match = {.is_compared = true,
           .agrees = agrees,
           .closest_call = std::max(joined.distance.typical / limit_.typical,
                                    joined.distance.worst / limit_.worst),
           .error = joined.distance.typical,
           .noise = {size > 0 ? joined.distance.absolute / size : 0, NoisyShare(joined)}};
  for (const compare::Part& part : joined.parts) {
    const Tensor wanted = joined.expected.Slice(part.offset, part.value.shape());
    match.products.push_back({part.ranks, Dot(part.value, part.value) * factor * factor,
                              Dot(part.value, wanted) * factor, Dot(wanted, wanted),
                              pair.floor * pair.floor * static_cast<double>(wanted.numel())});
  }
  match.joined = std::move(joined);
  return match;
}

// Shards are taken to be cut in an unknown way if their starting weights do not fit either.
bool StepGradientJudge::IsLayoutUnknown(const ParameterName& name) {
  if (!actual_start_.parameters.contains(name) || !expected_start_.parameters.contains(name))
    return false;
  const Pieces ours = WholesOf(actual_start_.parameters.at(name));
  const Pieces theirs = WholesOf(expected_start_.parameters.at(name));
  if (ours.empty() || theirs.empty()) return true;
  const Joiner::Aim aim{.limit = compare::ErrorBudget::kMostDrift, .may_be_terms = false};
  return !IsWithin(comparer_.joiner().Join(ours, theirs, aim).distance, aim.limit);
}

// A factor for each rank, if with those every gradient agrees.
std::optional<Factors> StepGradientJudge::FitRanks(const std::vector<Match>& matches) const {
  std::map<int, std::pair<double, double>> sums;
  for (const Match& match : matches) {
    for (const Match::Products& one : match.products) {
      for (const int rank : one.ranks) {
        sums[rank].first += one.aa;
        sums[rank].second += one.ee;
      }
    }
  }
  Factors factors;
  for (const auto& [rank, sum] : sums) {
    if (sum.second > 0) factors[rank] = std::sqrt(sum.first / sum.second);
  }
  for (const Match& match : matches) {
    for (const Match::Products& one : match.products) {
      for (const int rank : one.ranks) {
        const double factor = factors.contains(rank) ? factors[rank] : 1;
        const double square = one.aa / (factor * factor) - 2 * one.ae / factor + one.ee;
        if (!(square <= limit_.typical * limit_.typical * std::max(one.ee, one.least)))
          return std::nullopt;
      }
    }
  }
  const auto is_off = [&](const auto& one) { return std::abs(one.second - 1) > slack_; };
  return std::ranges::any_of(factors, is_off) ? std::optional(factors) : std::nullopt;
}

// Where both runs clip with a known function. Clipping hides a wrong scale from all that follows.
std::optional<Finding> StepGradientJudge::JudgeClipping(const Scales& scales,
                                                        const std::vector<ParameterPair>& pairs) {
  const std::optional<double> factor = TypicalRatio(pairs, &Holding::unclipped);
  Factors factors;
  for (const ParameterPair& pair : factor ? pairs : std::vector<ParameterPair>()) {
    for (const SummaryPair& one : PairSummaries(pair.actual, pair.expected, &Holding::unclipped)) {
      const double clipped = pair.gradients.empty() ? 0 : pair.gradients[0].expected.norm;
      const double least =
          clipped > 0 ? pair.LeastNorm(one) * one.expected.norm / clipped : INFINITY;
      if (ErrorOfNorm(one, *factor, least) > limit_.typical) return std::nullopt;
      for (const int rank : one.ranks) factors[rank] = *factor;
    }
  }
  if (factor && std::abs(*factor - 1) > slack_)
    return scales.OfGradients(factors, " before clipping");
  const auto has_one = [](const auto& own) { return own.second.size() == 1; };
  const Step& expected = scales.expected;
  if (!factor || expected.norms.empty() || !std::ranges::all_of(expected.norms, has_one) ||
      !std::ranges::all_of(scales.actual.norms, has_one))
    return std::nullopt;
  factors.clear();
  for (const auto& [rank, norms] : scales.actual.norms) {
    const auto peer = expected.norms.find(scales.ranks == scales.expected_ranks ? rank : 0);
    if (peer != expected.norms.end()) factors[rank] = norms[0] / peer->second[0];
  }
  const auto is_off = [&](const auto& one) { return std::abs(one.second - 1) > slack_; };
  return std::ranges::any_of(factors, is_off) ? std::optional(scales.OfNorms(factors))
                                              : std::nullopt;
}

void StepGradientJudge::BlameParameters(const Step& actual, const std::vector<ParameterPair>& pairs,
                                        double factor, GradientVerdict& verdict) {
  for (const ParameterPair& pair : pairs) {
    const bool has_module =
        !verdict.findings.empty() && verdict.findings.back().module == pair.name.first;
    if (verdict.findings.size() == kMostFindings || has_module) continue;
    const Match match = Compare(pair, factor, Terms::kApart);
    if (match.agrees) continue;
    const std::optional<Joined> added = Compare(pair, factor, Terms::kAdded).joined;
    const bool are_terms = added && added->is_unreduced && IsWithin(added->distance, limit_);
    Finding finding = StepFinding(actual, "gradient", match.bad_ranks, comparer_.actual().ranks());
    if (match.joined) {
      finding =
          comparer_.blamer().Locate(pair.name.first, {nullptr, pair.name.second, *match.joined,
                                                      limit_, comparer_.budget().accepted().typical,
                                                      IsWithin(match.joined->distance, limit_)});
      if (finding.cause != Cause::kWrongScale) {
        finding.summary = fmt::format("it is off by {} in a typical row{}", Percent(match.error),
                                      OnRanks(finding));
      }
    } else {
      const SummaryPair& worst = *std::ranges::max_element(
          pair.gradients, {}, [&](const SummaryPair& one) { return ErrorOfNorm(one, factor, 0); });
      finding.summary =
          fmt::format("it is off by {} or more{}", Percent(match.error), OnRanks(finding));
      finding.detail = fmt::format(
          "Its norm is {:.4g}, and should be {:.4g}. This step has only summaries; "
          "raise --record-steps or --record-size to see the elements.",
          worst.actual.norm / factor, worst.expected.norm);
    }
    if (are_terms) BlameMissingReduction(finding);
    finding.step = actual.number + 1;
    finding.quantity = "gradient";
    std::tie(finding.module, finding.tensor) = pair.name;
    finding.summary =
        fmt::format("the gradient of {} {} in step {}: {}", FullName(pair.name),
                    verdict.findings.empty() ? "is the first to differ" : "differs too",
                    finding.step, finding.summary);
    verdict.findings.push_back(std::move(finding));
    verdict.agree_but_for_scale = false;
  }
}

void StepGradientJudge::SetLimits(bool has_wholes) {
  const compare::ErrorBudget& budget = comparer_.budget();
  limit_ = budget.LimitAfterAll();
  slack_ = std::max(kRoundingOfNorm, budget.rounding() + budget.accepted().typical / 2);
  if (comparer_.has_own_tolerance()) {
    slack_ = limit_.typical;
    return;
  }
  if (budget.rounding() > kRoundingOfNorm / 4)
    limit_.worst = std::max(limit_.worst, kLeastLimitOfNarrowRow);
  if (steps_ > 0) {
    const double least = has_wholes ? 0 : kLeastLimitOfLaterSteps;
    limit_.typical = std::max({limit_.typical, least, kGainOverEarlierSteps * accepted_error_});
    limit_.worst = std::max(limit_.worst, limit_.typical);
    slack_ = std::max({slack_, least, kGainOverEarlierSteps * accepted_factor_, accepted_error_});
  }
}

void StepGradientJudge::KeepOnlyLasting(const std::vector<ParameterPair>& pairs,
                                        const std::vector<Match>& matches,
                                        GradientVerdict& verdict) {
  const std::vector<Finding> findings = std::exchange(verdict.findings, {});
  auto earlier = std::exchange(suspects_, {});
  for (size_t at = 0; at < pairs.size() && !findings.empty(); ++at) {
    const ParameterPair& pair = pairs[at];
    const bool is_missing = Lacks(pair.actual) != Lacks(pair.expected);
    if (!is_missing && matches[at].error <= kLimitsOfSuspect * limit_.typical) continue;
    auto& [count, first] = suspects_[pair.name] = std::move(earlier[pair.name]);
    if (++count == 1) first = findings;
    if (count == kStepsOfSuspect) verdict.findings = first;
  }
  verdict.agree_but_for_scale = verdict.findings.empty();
}

GradientVerdict StepGradientJudge::Judge(const Step& actual, const Step& expected,
                                         const std::vector<ParameterPair>& pairs) {
  const bool has_wholes = std::ranges::any_of(pairs, [](const ParameterPair& pair) {
    return !WholesOf(pair.actual).empty() && !WholesOf(pair.expected).empty();
  });
  SetLimits(has_wholes);
  const Scales scales{actual, expected, comparer_.actual().ranks(), comparer_.expected().ranks(),
                      slack_};
  const double factor = TypicalRatio(pairs, &Holding::gradient).value_or(1);
  const bool is_unscaled = std::abs(factor - 1) <= slack_;
  GradientVerdict verdict;
  std::vector<Match> matches;
  std::vector<double> errors;
  for (const ParameterPair& pair : pairs) {
    Match& match = matches.emplace_back(Compare(pair, factor, Terms::kApart));
    match.joined.reset();  // Only one parameter's tensors are held at a time.
    if (!match.is_compared) continue;
    const bool is_finite = std::isfinite(NormOf(pair.expected, &Holding::gradient).value_or(0));
    (is_finite ? comparer_.coverage().gradients : comparer_.coverage().overflowed)
        .insert(pair.name);
    verdict.noise[pair.name] = match.noise;
    if (is_finite) errors.push_back(match.error);
  }
  verdict.compared = static_cast<int>(errors.size());
  const bool all_agree = std::ranges::all_of(matches, &Match::agrees);
  std::optional<Finding> found = FindMissingGradient(actual, pairs, scales.ranks);
  verdict.agree_but_for_scale = !found;
  if (!found && !(all_agree && is_unscaled)) {
    const std::optional<Factors> factors = FitRanks(matches);
    const bool is_clipped = std::isfinite(TotalNorm(actual, &Holding::unclipped)) ||
                            std::isfinite(TotalNorm(expected, &Holding::unclipped));
    const bool has_right_loss = std::abs(actual.Loss() / expected.Loss() - 1) <= slack_;
    const bool agree_unclipped =
        std::abs(TypicalRatio(pairs, &Holding::unclipped).value_or(NAN) - 1) <= slack_;
    if (factors) found = JudgeClipping(scales, pairs);
    if (factors && !found) {
      found = scales.OfGradients(*factors, "");
      if (agree_unclipped || (is_clipped && has_right_loss && found->cause == Cause::kWrongScale))
        found = scales.OfClipping(*factors);
    }
    // One wrong gradient changes the norm, and so the scale of all the others once they are
    // clipped.
    const auto agrees_unscaled = [&](const ParameterPair& pair) {
      const Match match = Compare(pair, 1, Terms::kApart);
      return match.is_compared && match.agrees;
    };
    const bool is_rescaled =
        2 * std::ranges::count_if(matches, &Match::agrees) > std::ssize(matches) &&
        (is_unscaled || std::ranges::none_of(pairs, agrees_unscaled));
    if (!factors) BlameParameters(actual, pairs, is_rescaled ? factor : 1, verdict);
  }
  if (!found && verdict.findings.empty()) found = JudgeClipping(scales, pairs);
  if (found) verdict.findings.push_back(std::move(*found));
  verdict.typical_error = errors.empty() ? 0 : Median(errors);
  const bool is_plain = verdict.typical_error > std::max(kTypicalErrorOfFault, limit_.typical) ||
                        (verdict.agree_but_for_scale && !verdict.findings.empty());
  if (steps_ > 0 && !has_wholes && !is_plain) KeepOnlyLasting(pairs, matches, verdict);
  verdict.is_in_doubt = !suspects_.empty();
  if (verdict.findings.empty() && suspects_.empty() && !errors.empty()) {
    accepted_error_ = std::max(accepted_error_, std::ranges::max(errors));
    accepted_factor_ = std::max(accepted_factor_, std::abs(factor - 1));
    for (const Match& match : matches) {
      if (match.agrees) comparer_.NoteClosestCall(match.closest_call);
    }
  }
  ++steps_;
  return verdict;
}

}  // namespace heddle::diff
