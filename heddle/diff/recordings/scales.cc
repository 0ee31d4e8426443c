#include "heddle/diff/recordings/scales.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <ranges>

#include "heddle/core/text.h"

namespace heddle::diff {
namespace {

constexpr size_t kRanksShown = 4;
constexpr double kRoundingOfOwnNorms = 1e-5;

struct Reason {
  Cause cause;
  std::string detail;
};

bool IsNear(double a, double b, double slack) { return std::abs(a / b - 1) <= slack; }

std::optional<double> CommonFactor(const Factors& factors, double slack) {
  const auto [least, most] = std::ranges::minmax(std::views::values(factors));
  return IsNear(most, least, slack) ? std::optional((least + most) / 2) : std::nullopt;
}

std::string Times(double factor) {
  constexpr double kSmall = 0.1;
  constexpr double kNearOne = 0.02;
  if (std::abs(factor - 1) < kNearOne) return fmt::format("{:.4f} x expected", factor);
  return factor < kSmall ? fmt::format("{:.3g} x expected", factor)
                         : fmt::format("{:.2f} x expected", factor);
}

Finding Describe(const Scales& scales, const Factors& factors, const std::string& quantity,
                 std::string_view subject) {
  std::vector<int> ranks;
  std::vector<std::string> each;
  for (const auto& [rank, factor] : factors) {
    if (IsNear(factor, 1, scales.slack / 2)) continue;
    ranks.push_back(rank);
    each.push_back(fmt::format("{} on rank {}", Times(factor), rank));
  }
  Finding finding = StepFinding(scales.actual, quantity, ranks, scales.ranks);
  const std::optional<double> common = CommonFactor(factors, scales.slack);
  finding.summary =
      fmt::format("{} in step {} is {}", subject, finding.step,
                  common ? Times(*common) + OnRanks(finding) : JoinSome(each, kRanksShown));
  return finding;
}

// `norms` are those that the ranks clipped by, over the true one. `scaled` says by what their
// recorded gradients differ from the expected ones.
std::optional<Reason> ExplainNorms(const Scales& scales, const Factors& norms,
                                   const Factors& scaled) {
  Factors own;  // The norm of what each rank holds, over the true one.
  const double total = TotalNorm(scales.expected, &Holding::gradient);
  for (const auto& [name, holdings] : scales.actual.parameters) {
    for (const Holding& one : holdings) {
      const int rank = one.form.rank;
      const double factor = scaled.contains(rank) ? scaled.at(rank) : 1;
      if (one.gradient) own[rank] = std::hypot(own[rank], one.gradient->norm / factor / total);
    }
  }
  double together = 0;
  double added = 0;
  for (const auto& [rank, norm] : own) {
    together = std::hypot(together, norm);
    added += norm;
  }
  const auto fits = [&](const std::function<double(int)>& guess) {
    return std::ranges::all_of(
        norms, [&](const auto& one) { return IsNear(one.second, guess(one.first), scales.slack); });
  };
  // Ranks that have agreed on a norm to the last bit have not each kept their own.
  const bool have_agreed = CommonFactor(norms, 0) && !CommonFactor(own, kRoundingOfOwnNorms);
  if (!have_agreed && fits([&](int rank) { return own[rank]; }))
    return Reason{Cause::kLocalNorm,
                  "Each rank has the norm of its own shards or stage. Add up the squares over the "
                  "ranks before clipping."};
  if (fits([&](int) { return together; }))
    return Reason{Cause::kReplicasInNorm,
                  "The norm is that of all the ranks' gradients together, so it counts a "
                  "replicated parameter once for each copy."};
  // With replicas alone, that would be the count of ranks, which has likelier causes.
  if (IsNear(together, 1, scales.slack) && fits([&](int) { return added; }))
    return Reason{Cause::kClippingDiffers,
                  "The norm is the sum of the ranks' norms. Add up their squares instead."};
  return std::nullopt;
}

Factors Inverse(Factors factors) {
  for (auto& [rank, factor] : factors) factor = 1 / factor;
  return factors;
}

std::optional<Reason> ExplainByCounts(const Scales& scales, double factor) {
  const auto is_count = [&](int count) {
    return count > 1 &&
           (IsNear(factor, count, scales.slack) || IsNear(factor * count, 1, scales.slack));
  };
  int ranks = 0;
  for (int count = 2; count <= std::max(scales.ranks, scales.expected_ranks); ++count) {
    if ((scales.ranks % count == 0 || scales.expected_ranks % count == 0) && is_count(count))
      ranks = count;
  }
  const int ours = scales.actual.MicroBatches();
  const int theirs = scales.expected.MicroBatches();
  const int most = std::max(ours, theirs);
  const int fewest = std::min(ours, theirs);
  const bool fits_micro_batches = is_count(ours) || (most % fewest == 0 && is_count(most / fewest));
  // Where both counts fit, the loss tells: a sum over ranks comes after it.
  const double loss = scales.actual.Loss() / scales.expected.Loss();
  const bool is_in_loss = IsNear(loss, factor, scales.slack);
  const std::string of_loss =
      is_in_loss ? " The loss of the backward passes has the same factor." : "";
  if (fits_micro_batches && (ranks == 0 || (is_in_loss && factor > 1))) {
    return Reason{
        Cause::kScaledByMicroBatches,
        fmt::format("That fits the count of micro-batches, {} against {}: the loss is "
                    "likely divided by it {}.{}",
                    ours, theirs, factor > 1 ? "once too seldom" : "once too often", of_loss)};
  }
  if (ranks > 0 && (!fits_micro_batches || (IsNear(loss, 1, scales.slack) && factor > 1))) {
    return Reason{Cause::kScaledByRanks,
                  fmt::format("That fits a group of {} ranks: {}.{}", ranks,
                              factor > 1 ? "a sum over them likely stands where a mean should"
                                         : "the gradients are likely divided by it once too often",
                              of_loss)};
  }
  if (ranks > 0)
    return Reason{Cause::kWrongScale,
                  "That fits both the count of ranks and that of micro-batches." + of_loss};
  if (std::isfinite(loss) && !IsNear(loss, 1, scales.slack))
    return Reason{Cause::kWrongScale, "The loss of the backward passes is " + Times(loss) + "."};
  return std::nullopt;
}

Finding With(Finding finding, const Reason& reason) {
  finding.cause = reason.cause;
  finding.detail = reason.detail;
  return finding;
}

}  // namespace

Finding Scales::OfGradients(const Factors& factors, std::string_view stage) const {
  const std::optional<double> common = CommonFactor(factors, slack);
  const std::optional<Reason> counted = common ? ExplainByCounts(*this, *common) : std::nullopt;
  std::optional<Reason> reason = counted;
  // A script's own clipping cannot be seen, but it leaves these factors.
  if (!counted && stage.empty()) reason = ExplainNorms(*this, Inverse(factors), factors);
  if (!counted && reason) return OfClipping(factors);
  const Reason otherwise{Cause::kWrongScale,
                         common ? "The gradients agree apart from that factor. Look at the loss's "
                                  "divisor, and at clipping."
                                : "Each rank's gradients agree apart from a factor of its own, as "
                                  "when the ranks clip differently."};
  return With(Describe(*this, factors, "gradient", fmt::format("every gradient{}", stage)),
              reason.value_or(otherwise));
}

Finding Scales::OfClipping(const Factors& factors) const {
  const Reason otherwise{Cause::kClippingDiffers,
                         "The gradients agree before they are clipped, or where they are not."};
  const std::optional<Reason> of_norm = ExplainNorms(*this, Inverse(factors), factors);
  return With(Describe(*this, factors, of_norm ? "gradient_norm" : "clipped_gradient",
                       "every gradient after clipping"),
              of_norm.value_or(otherwise));
}

Finding Scales::OfNorms(const Factors& factors) const {
  Factors scaled;
  for (const auto& [name, holdings] : actual.parameters) {
    for (const Holding& one : holdings) {
      if (!one.gradient || !one.unclipped || !(one.unclipped->norm > 0)) continue;
      scaled[one.form.rank] = one.gradient->norm / one.unclipped->norm;
    }
  }
  const double clipped =
      TotalNorm(expected, &Holding::gradient) / TotalNorm(expected, &Holding::unclipped);
  for (auto& [rank, factor] : scaled) factor /= clipped;
  const Reason otherwise{Cause::kClippingDiffers,
                         "The gradients agree, and the norm that they are clipped by does not."};
  return With(Describe(*this, factors, "gradient_norm", "the gradient norm"),
              ExplainNorms(*this, factors, scaled).value_or(otherwise));
}

}  // namespace heddle::diff
