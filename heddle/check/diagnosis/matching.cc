#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "heddle/check/diagnosis/catalogue.h"
#include "heddle/check/diagnosis/rules.h"
#include "heddle/core/interrupt.h"
#include "heddle/kernels/copy.h"

namespace heddle::check {
namespace {

// In units of Operation::Work, for all the variants at one shape: about a second.
constexpr double kCpuBudget = 2e9;
constexpr double kGpuBudget = 2e12;
constexpr double kWholeMatch = 0.9;
constexpr double kPartMatch = 0.35;
constexpr size_t kFinalists = 6;

// One run of the kernel, against which variants are scored.
class Evidence {
 public:
  Evidence(Lab& lab, const Trial& trial, const TrialResult& result)
      : operation_(lab.operation()),
        trial_(trial),
        actual_(ToValues(result.first_piece.actual)),
        expected_(ToValues(result.first_piece.expected)),
        tolerance_(ToValues(result.first_piece.tolerance)),
        slack_(1e-3 + 8 * std::sqrt(Rounding::Of(trial.problem).stage)) {
    const Tensor raw = Clone(result.first_piece.actual, LogicalGpu::Host());
    for (int64_t i = 0; i < raw.numel(); ++i) written_.push_back(!IsUnwritten(raw, i));
    // Small problems are quicker on the host than a GPU's launches.
    on_gpu_ = lab.on_gpu() && work() > 1e7;
    const LogicalGpu& gpu = on_gpu_ ? result.first_piece.expected.gpu() : LogicalGpu::Host();
    for (const Tensor& input : result.inputs) inputs_.push_back(Cast(To(input, gpu), DType::kF64));
  }

  double work() const {
    return operation_.Work(trial_.problem.sizes) +
           30.0 * static_cast<double>(actual_.size()) * (on_gpu_ ? 1000 : 1);
  }
  double evaluations_affordable() const { return (on_gpu_ ? kGpuBudget : kCpuBudget) / work(); }

  std::vector<double> Predict(const Variant& variant) const {
    ThrowIfInterrupted();
    std::vector<Variant> variants = trial_.assumed;
    variants.push_back(variant);
    return ToValues(Evaluate(operation_, trial_.problem, inputs_, variants));
  }

  // Of the elements where the kernel or the variant departs from the reference, the share where
  // the two agree.
  double Score(const Variant& variant) const {
    const std::vector<double> predicted = Predict(variant);
    double departures = 0;
    double agreements = 0;
    for (size_t i = 0; i < predicted.size(); ++i) {
      const double foreseen = std::abs(predicted[i] - expected_[i]);
      const bool wrong = !(std::abs(actual_[i] - expected_[i]) <= tolerance_[i]);
      // A row that sees no key is NaN in most kernels, and 0 in the reference.
      if (!written_[i] || (!wrong && foreseen <= 3 * tolerance_[i]) ||
          (std::isnan(actual_[i]) && predicted[i] == 0))
        continue;
      ++departures;
      const bool agrees =
          wrong && std::abs(actual_[i] - predicted[i]) <= tolerance_[i] + slack_ * foreseen &&
          foreseen > tolerance_[i] / 2;
      agreements += agrees ? 1 : 0;
    }
    return agreements / std::max(departures, 4.0);
  }

  // The variant that `make` gives for the factor that fits best.
  Variant Fit(const std::function<Variant(double)>& make) const {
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
      if (const double value = misfit(exponent); value < least)
        std::tie(best, least) = std::pair(exponent, value);
    };
    for (const double exponent : {-24, -12, -8, -6, -4, -3, -2, -1, 1, 2, 3, 4, 6, 8, 12})
      consider(exponent);
    for (int halvings = 0; halvings < 20; ++halvings) {
      for (const double exponent : {best - std::exp2(-halvings), best + std::exp2(-halvings)})
        consider(exponent);
    }
    return make(std::exp2(best));
  }

  // The median of actual over expected.
  double Ratio() const {
    std::vector<double> ratios;
    for (size_t i = 0; i < actual_.size(); ++i) {
      if (std::isfinite(actual_[i]) && std::abs(expected_[i]) > 10 * tolerance_[i])
        ratios.push_back(actual_[i] / expected_[i]);
    }
    std::sort(ratios.begin(), ratios.end());
    return ratios.empty() ? 1 : ratios[ratios.size() / 2];
  }

 private:
  const Operation& operation_;
  const Trial& trial_;
  Inputs inputs_;
  std::vector<double> actual_, expected_, tolerance_;
  std::vector<bool> written_;
  double slack_;  // A variant's own rounding may exceed the reference's.
  bool on_gpu_ = false;
};

// Variants with a free factor. That may depend on the shape, so it is fitted at each.
std::vector<Variant> Fitted(const Operation& operation, const Evidence& evidence) {
  std::vector<Variant> fitted;
  for (const Setting& setting : evidence.evaluations_affordable() > 20 ? operation.spec().settings
                                                                       : std::vector<Setting>()) {
    fitted.push_back(evidence.Fit([&](double factor) {
      const auto before = [&operation, name = setting.name, factor](Problem& problem, Inputs&) {
        problem.settings[name] =
            problem.Setting(name, operation.DefaultSetting(name, problem.sizes)) * factor;
      };
      return Variant{setting.cause,
                     fmt::format("{0} is {1:.4g} times what it should be (if that is meant, give "
                                 "it with --shape {0}=X)",
                                 setting.name, factor),
                     before,
                     nullptr,
                     {setting.name}};
    }));
  }
  if (const double ratio = evidence.Ratio(); std::abs(ratio) > 1e-6) {
    fitted.push_back({"wrong_scale",
                      fmt::format("the result is multiplied by {:.4g}", ratio),
                      nullptr,
                      [ratio](const Problem&, const Tensor& out) { return out * ratio; },
                      {}});
  }
  return fitted;
}

}  // namespace

std::optional<Match> MatchVariants(Lab& lab, const Trial& search, const Trial& confirm) {
  const auto first = lab.Run(search);
  if (!first || first->wrong.count == 0) return std::nullopt;
  const Evidence evidence(lab, search, *first);
  std::vector<Variant> variants = Catalogue(lab.call(), search.problem);
  variants.resize(
      std::min<double>(variants.size(), std::max(12.0, evidence.evaluations_affordable())));
  std::vector<std::pair<double, const Variant*>> ranked;
  for (const Variant& variant : variants) {
    if (const double score = evidence.Score(variant); score >= kPartMatch)
      ranked.emplace_back(std::min(score, 0.99), &variant);
  }
  std::stable_sort(ranked.begin(), ranked.end(),
                   [](const auto& a, const auto& b) { return a.first > b.first; });
  std::vector<Variant> finalists;
  for (size_t i = 0; i < std::min(ranked.size(), kFinalists); ++i)
    finalists.push_back(*ranked[i].second);
  std::vector<Variant> fitted = ranked.empty() || ranked[0].first < kWholeMatch
                                    ? Fitted(lab.operation(), evidence)
                                    : std::vector<Variant>();
  std::erase_if(fitted,
                [&](const Variant& variant) { return evidence.Score(variant) < kWholeMatch; });
  if (finalists.empty() && fitted.empty()) return std::nullopt;

  Trial fresh = confirm;
  ++fresh.seed;
  const auto second = lab.Run(fresh);
  if (!second || second->wrong.count == 0) return std::nullopt;
  const Evidence proof(lab, fresh, *second);
  for (const Variant& variant : fitted.empty() ? fitted : Fitted(lab.operation(), proof)) {
    if (proof.Score(variant) >= kWholeMatch) finalists.push_back(variant);
  }
  const Variant* best = nullptr;
  double best_score = kPartMatch;
  for (const Variant& variant : finalists) {
    if (const double score = proof.Score(variant);
        score > best_score + (best != nullptr ? 0.02 : 0))
      std::tie(best, best_score) = std::pair(&variant, score);
  }
  if (best == nullptr) return std::nullopt;
  const bool whole = best_score >= kWholeMatch;
  const std::string part =
      whole ? "The output is" : fmt::format("{:.0f}% of the bad elements are", 100 * best_score);
  return Match{{.cause = best->cause,
                .detail = fmt::format("{} what results if {}.", part, best->description),
                .suspects = best->suspects,
                .variant = whole ? std::optional(*best) : std::nullopt},
               whole};
}

}  // namespace heddle::check
