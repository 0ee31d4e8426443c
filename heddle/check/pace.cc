#include "heddle/check/pace.h"

#include <algorithm>
#include <functional>

#include "heddle/check/mesh_split.h"

namespace heddle::check {
namespace {

constexpr double kSecondsPerTrial = 1;
// The first trial may spend this long on importing modules.
constexpr double kSecondsOfImports = 3;
// A tall shape can cost many times what a wide one does, so the limit rises only by this factor.
constexpr double kMostGrowth = 3;
// Below this, no size could have a tail and a second row.
constexpr double kLeastProduct = 100;

}  // namespace

double Pace::ProductOf(const Trial& trial) const {
  double product = 1;
  for (const auto& [name, size] : trial.problem.sizes) {
    if (signature_.rule(name).is_free()) product *= static_cast<double>(std::max<int64_t>(size, 1));
  }
  return product;
}

bool Pace::Halve(const std::string& size, Trial& trial) const {
  ops::Sizes sizes = trial.problem.sizes;
  // An odd size stays odd, and so keeps its tail.
  sizes[size] = signature_.rule(size).Nearest(sizes[size] / 2 | sizes[size] % 2);
  signature_.operation->RoundToValid(sizes);
  Trial smaller = trial;
  smaller.problem = signature_.At(sizes);
  if (ProductOf(smaller) >= ProductOf(trial) ||
      !MeshSplit(*signature_.operation, smaller.problem, mesh_).WhyInvalid().empty())
    return false;
  trial = std::move(smaller);
  return true;
}

void Pace::Fit(Trial& trial) {
  if (trial.given || ProductOf(trial) <= most_product_) return;
  ++cut_;
  for (bool has_moved = true; has_moved && ProductOf(trial) > most_product_;) {
    std::vector<std::pair<int64_t, std::string>> largest_first;
    for (const auto& [name, size] : trial.problem.sizes) {
      if (size > 1 && signature_.rule(name).is_free()) largest_first.emplace_back(size, name);
    }
    std::ranges::sort(largest_first, std::greater());
    has_moved = std::ranges::any_of(largest_first,
                                    [&](const auto& size) { return Halve(size.second, trial); });
  }
}

void Pace::NoteSeconds(const Trial& trial, double seconds) {
  if (++trials_ == 1) seconds -= kSecondsOfImports;
  if (seconds <= 0) return;
  const double affordable = ProductOf(trial) * std::min(kSecondsPerTrial / seconds, kMostGrowth);
  if (seconds > kSecondsPerTrial) {
    has_been_slow_ = true;
    most_product_ = std::max(std::min(most_product_, affordable), kLeastProduct);
  } else if (!has_been_slow_) {
    most_product_ = std::max(most_product_, affordable);
  }
}

}  // namespace heddle::check
