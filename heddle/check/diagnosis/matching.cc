#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "heddle/check/diagnosis/catalogue.h"
#include "heddle/check/diagnosis/rules.h"
#include "heddle/core/deadline.h"
#include "heddle/core/interrupt.h"
#include "heddle/kernels/copy.h"
#include "heddle/ops/registry.h"

namespace heddle::check {
namespace {

// In units of Operation::Work, for all the variants at one shape: about a second.
constexpr double kCpuBudget = 2e9;
constexpr double kGpuBudget = 2e12;
// The share of bad elements that a variant must predict to name the cause; the rest must be only
// just bad, which rounding can cause. A smaller share is worth only a hint.
constexpr double kWholeMatch = 0.95;
constexpr double kPartMatch = 0.35;
// Scores above this tie, and a later variant must beat an earlier one by kClearLead, so that the
// catalogue's order of likelihood decides between near equals.
constexpr double kPerfectMatch = 0.99;
constexpr double kClearLead = 0.02;
// This many of the best variants are tried again on new inputs.
constexpr size_t kFinalists = 6;
// However slow the reference is, this many of the likeliest are tried.
constexpr double kFewestVariants = 12;
// A loop in Python can be a hundred times slower than its work says, so that is limited by the
// clock too, after this many variants.
constexpr double kSecondsOfUsersReference = 2.5;
constexpr ptrdiff_t kFewestOfUsersReference = 100;
// A fit takes some sixty evaluations, and is skipped where the budget has under this many.
constexpr double kFewestEvaluationsToFit = 20;
// After a coarse scan, the step of a fit's exponent is halved this often, to f32's precision.
constexpr int kHalvings = 20;
// A variant's own rounding may exceed the reference's: by this share of its effect, and this many
// roundings more.
constexpr double kLeastSlack = 1e-3;
constexpr double kSlackInRoundings = 8;
// In tolerances. A variant departs from the reference beyond the first, and cannot account for a
// bad element that it moves by less than the second.
constexpr double kClearDeparture = 3;
constexpr double kLeastDeparture = 0.5;
// A variant that is off by this many times its allowance, at any bad element, is not the whole
// cause.
constexpr double kClearMiss = 30;
// A score counts at least this many elements, so that one or two cannot match by chance.
constexpr double kFewestDepartures = 4;
// A ratio is taken only from values of this many tolerances; a smaller ratio means zeros.
constexpr double kLeastValueForRatio = 10;
constexpr double kLeastRatio = 1e-6;
// In units of Operation::Work. Smaller problems are quicker on the host than a GPU's launches.
constexpr double kLeastWorkForGpu = 1e7;
// Scoring an element costs this much on the host, which is that many times slower than a GPU.
constexpr double kWorkPerElement = 30;
constexpr double kGpuOverHost = kGpuBudget / kCpuBudget;

bool IsBuiltIn(const ops::Operation& operation) {
  return std::ranges::count(ops::AllOperations(), &operation) > 0;
}

// One run of the kernel, against which variants are scored.
class Evidence {
 public:
  Evidence(Experimenter& experimenter, const Trial& trial, const TrialResult& result)
      : operation_(experimenter.operation()),
        trial_(trial),
        actual_(ToValues(result.first_piece.actual)),
        expected_(ToValues(result.first_piece.expected)),
        tolerance_(ToValues(result.first_piece.tolerance)),
        slack_(kLeastSlack + kSlackInRoundings * std::sqrt(trial.problem.rounding().stage)) {
    const Tensor raw = Clone(result.first_piece.actual, LogicalGpu::Host());
    for (int64_t i = 0; i < raw.numel(); ++i)
      written_.push_back(!std::isnan(actual_[i]) || !compare::IsUnwritten(raw, i));
    on_gpu_ = experimenter.on_gpu() && work() > kLeastWorkForGpu;
    const LogicalGpu& gpu = on_gpu_ ? result.first_piece.expected.gpu() : LogicalGpu::Host();
    for (const Tensor& input : result.inputs) inputs_.push_back(Cast(To(input, gpu), DType::kF64));
  }

  double work() const {
    return operation_.Work(trial_.problem.sizes) +
           kWorkPerElement * static_cast<double>(actual_.size()) * (on_gpu_ ? kGpuOverHost : 1);
  }
  double evaluations_affordable() const { return (on_gpu_ ? kGpuBudget : kCpuBudget) / work(); }

  std::vector<double> Predict(const ops::Variant& variant) const {
    ThrowIfInterrupted();
    std::vector<ops::Variant> variants = trial_.assumed;
    variants.push_back(variant);
    try {
      return ToValues(Evaluate(operation_, trial_.problem, inputs_, variants));
    } catch (const ops::UndefinedError&) {
      return expected_;
    }
  }

  // Of the elements where the kernel or the variant departs from the reference, the share where
  // the two agree.
  double Score(const ops::Variant& variant) const {
    const std::vector<double> predicted = Predict(variant);
    double departures = 0;
    double agreements = 0;
    bool misses_a_clear_error = false;
    for (size_t i = 0; i < predicted.size(); ++i) {
      const double foreseen = std::abs(predicted[i] - expected_[i]);
      const bool wrong = !(std::abs(actual_[i] - expected_[i]) <= tolerance_[i]);
      if (std::isinf(tolerance_[i]) || (actual_[i] == expected_[i] && predicted[i] == expected_[i]))
        continue;
      // A row that sees no key is NaN in most kernels, and 0 in the reference.
      if (!written_[i] || (!wrong && foreseen <= kClearDeparture * tolerance_[i]) ||
          (std::isnan(actual_[i]) && predicted[i] == 0))
        continue;
      ++departures;
      const double miss = std::abs(actual_[i] - predicted[i]);
      const double allowed = tolerance_[i] + slack_ * foreseen;
      if (wrong && miss <= allowed && foreseen > kLeastDeparture * tolerance_[i]) ++agreements;
      if (wrong && miss > kClearMiss * allowed) misses_a_clear_error = true;
    }
    return std::min(agreements / std::max(departures, kFewestDepartures),
                    misses_a_clear_error ? kWholeMatch - kClearLead : 1);
  }

  // The variant that `make` gives for the factor that fits best.
  ops::Variant Fit(const std::function<ops::Variant(double)>& make) const {
    const auto misfit = [&](double exponent) {
      const std::vector<double> predicted = Predict(make(std::exp2(exponent)));
      double sum = 0;
      for (size_t i = 0; i < predicted.size(); ++i)
        sum += std::isfinite(actual_[i]) ? std::abs(actual_[i] - predicted[i]) : 0;
      return sum;
    };
    double best = 0;
    double least = misfit(0);
    const auto consider = [&](double exponent) {
      if (const double value = misfit(exponent); value < least) {
        best = exponent;
        least = value;
      }
    };
    for (const double exponent : {-24, -12, -8, -6, -4, -3, -2, -1, 1, 2, 3, 4, 6, 8, 12})
      consider(exponent);
    for (int halvings = 0; halvings < kHalvings; ++halvings) {
      for (const double exponent : {best - std::exp2(-halvings), best + std::exp2(-halvings)})
        consider(exponent);
    }
    return make(std::exp2(best));
  }

  bool AreBadElementsZero() const {
    for (size_t i = 0; i < actual_.size(); ++i) {
      if (written_[i] && actual_[i] != 0 && !(std::abs(actual_[i] - expected_[i]) <= tolerance_[i]))
        return false;
    }
    return true;
  }

  // The median of actual over expected.
  double Ratio() const {
    std::vector<double> ratios;
    for (size_t i = 0; i < actual_.size(); ++i) {
      if (std::isfinite(actual_[i]) && std::abs(expected_[i]) > kLeastValueForRatio * tolerance_[i])
        ratios.push_back(actual_[i] / expected_[i]);
    }
    std::sort(ratios.begin(), ratios.end());
    return ratios.empty() ? 1 : ratios[ratios.size() / 2];
  }

 private:
  const ops::Operation& operation_;
  const Trial& trial_;
  ops::Inputs inputs_;
  std::vector<double> actual_, expected_, tolerance_;
  std::vector<bool> written_;
  double slack_;
  bool on_gpu_ = false;
};

// Variants with a free factor. That may depend on the shape, so it is fitted at each.
std::vector<ops::Variant> Fitted(const ops::Operation& operation, const Evidence& evidence) {
  std::vector<ops::Variant> fitted;
  for (const ops::Setting& setting : operation.spec().settings) {
    if (evidence.evaluations_affordable() <= kFewestEvaluationsToFit) break;
    // A user's reference is given the same value as the kernel, so no other value would help.
    const std::string advice =
        IsBuiltIn(operation)
            ? fmt::format(" (if that is meant, give it with --shape {}=X)", setting.name)
            : "";
    fitted.push_back(evidence.Fit([&](double factor) {
      const auto before = [&operation, name = setting.name, factor](ops::Problem& problem,
                                                                    ops::Inputs&) {
        problem.settings[name] = operation.SettingOf(problem, name) * factor;
      };
      return ops::Variant{
          setting.cause,
          fmt::format("{} is {:.4g} times what it should be{}", setting.name, factor, advice),
          before,
          nullptr,
          {setting.name}};
    }));
  }
  if (const double ratio = evidence.Ratio(); std::abs(ratio) > kLeastRatio) {
    fitted.push_back({Cause::kWrongScale,
                      fmt::format("the result is multiplied by {:.4g}", ratio),
                      nullptr,
                      [ratio](const ops::Problem&, const Tensor& out) { return out * ratio; },
                      {}});
  }
  return fitted;
}

}  // namespace

std::optional<Match> MatchVariants(Experimenter& experimenter, const Trial& search,
                                   const Trial& confirm) {
  const auto first = experimenter.Run(search);
  if (!first || first->wrong.count == 0) return std::nullopt;
  const Evidence evidence(experimenter, search, *first);
  // Many variants give zeros somewhere, and zeros tell none of them from another.
  if (evidence.AreBadElementsZero()) return std::nullopt;
  std::vector<ops::Variant> variants = Catalogue(experimenter.signature(), search.problem);
  variants.resize(std::min<double>(variants.size(),
                                   std::max(kFewestVariants, evidence.evaluations_affordable())));
  std::vector<std::pair<double, const ops::Variant*>> ranked;
  const Deadline enough = IsBuiltIn(experimenter.operation())
                              ? Deadline::Never()
                              : Deadline::After(kSecondsOfUsersReference);
  for (const ops::Variant& variant : variants) {
    if (&variant - variants.data() >= kFewestOfUsersReference && enough.expired()) break;
    if (const double score = evidence.Score(variant); score >= kPartMatch)
      ranked.emplace_back(std::min(score, kPerfectMatch), &variant);
  }
  std::stable_sort(ranked.begin(), ranked.end(),
                   [](const auto& a, const auto& b) { return a.first > b.first; });
  std::vector<ops::Variant> finalists;
  for (size_t i = 0; i < std::min(ranked.size(), kFinalists); ++i)
    finalists.push_back(*ranked[i].second);
  std::vector<ops::Variant> fitted = ranked.empty() || ranked[0].first < kWholeMatch
                                         ? Fitted(experimenter.operation(), evidence)
                                         : std::vector<ops::Variant>();
  std::erase_if(fitted,
                [&](const ops::Variant& variant) { return evidence.Score(variant) < kWholeMatch; });
  if (finalists.empty() && fitted.empty()) return std::nullopt;

  Trial fresh = confirm;
  ++fresh.seed;
  const auto second = experimenter.Run(fresh);
  if (!second || second->wrong.count == 0) return std::nullopt;
  const Evidence proof(experimenter, fresh, *second);
  for (const ops::Variant& variant :
       fitted.empty() ? fitted : Fitted(experimenter.operation(), proof)) {
    if (proof.Score(variant) >= kWholeMatch) finalists.push_back(variant);
  }
  const ops::Variant* best = nullptr;
  double best_score = kPartMatch;
  for (const ops::Variant& variant : finalists) {
    const double score = proof.Score(variant);
    if (score > (best == nullptr ? best_score : best_score + kClearLead)) {
      best = &variant;
      best_score = score;
    }
  }
  if (best == nullptr) return std::nullopt;
  if (best_score < kWholeMatch) {
    const std::string hint = fmt::format(
        "No known fault explains all the bad elements. At least {:.0f}% of them are what results "
        "if {}.",
        100 * best_score, best->description);
    return Match{{.detail = hint, .suspects = best->suspects}};
  }
  return Match{{.cause = best->cause,
                .detail = fmt::format("The output is what results if {}.", best->description),
                .suspects = best->suspects,
                .variant = *best},
               true};
}

}  // namespace heddle::check
