#include "heddle/fix/screen.h"

#include <algorithm>
#include <cmath>

namespace heddle::fix {
namespace {

// Wrong values that only move about change the badness by up to this factor.
constexpr double kNoise = 1.15;
constexpr double kBadnessOfStrayLoad = 0.1;
// What is left of two faults when one has gone.
constexpr double kRemainingAtMilestone = 0.4;
// An edit that passes the smallest failing examples and no other may only have moved the fault.
constexpr double kRemainingOfNearMiss = 0.6;

void NoteChanges(const Example::Result& base, const Example::Result& now, Screen::Result& result) {
  if (base.values.size() != now.values.size()) {
    result.touches_bad = true;
    return;
  }
  for (size_t i = 0; i < now.values.size(); ++i) {
    const bool is_same = now.values[i] == base.values[i] ||
                         (std::isnan(now.values[i]) && std::isnan(base.values[i]));
    if (!is_same && base.is_bad[i]) result.touches_bad = true;
    if (!base.is_bad[i] && now.is_bad[i]) result.touches_good = true;
  }
  // A stray access has gone.
  if (now.badness < base.badness) result.touches_bad = true;
}

}  // namespace

Example::Result Screen::Run(const Example& example, harness::WorkerKernel& kernel) const {
  Example::Result result = example.Run(kernel);
  if (result.has_stray_load && !examples_.original_strays()) result.badness += kBadnessOfStrayLoad;
  return result;
}

void Screen::Update(harness::WorkerKernel& base) {
  const bool is_first = known_ == 0;
  for (; known_ < examples_.all().size(); ++known_) {
    const Example& example = examples_.all()[known_];
    const Example::Result* known = is_unedited_ ? examples_.ResultOfOriginal(example) : nullptr;
    rest_.push_back({&example, known != nullptr ? *known : Run(example, base)});
    rest_order_.insert(is_first ? rest_order_.end() : rest_order_.begin(), &example);
  }
  if (!is_first) return;
  ChooseCore();
  std::ranges::stable_partition(rest_order_,
                                [&](const Example* example) { return Fails(*example); });
}

void Screen::ChooseCore() {
  std::ranges::stable_sort(rest_, {}, [](const Entry& entry) { return entry.example->work(); });
  const auto take = [&](bool fails, bool may_be_degenerate) {
    const auto found = std::ranges::find_if(rest_, [&](const Entry& entry) {
      return (entry.base.badness > 0) == fails &&
             (may_be_degenerate || !entry.example->is_degenerate()) &&
             (fails || (!entry.example->trial().seeks_races() &&
                        entry.example->is_backward() == core_[0].example->is_backward()));
    });
    if (found == rest_.end()) return false;
    std::erase(rest_order_, found->example);
    core_.push_back(std::move(*found));
    rest_.erase(found);
    return true;
  };
  if (!take(true, true)) return;
  if (!take(false, false)) take(false, true);
  if (!take(true, false)) take(true, true);
}

std::vector<const Example*> Screen::Failing() const {
  std::vector<const Example*> failing;
  for (const Entry& entry : core_) {
    if (entry.base.badness > 0) failing.push_back(entry.example);
  }
  return failing;
}

const Example* Screen::Passing() const {
  return core_.size() > 1 && core_[1].base.badness == 0 ? core_[1].example : nullptr;
}

bool Screen::Fails(const Example& example) const {
  const auto found = std::ranges::find(rest_, &example, &Entry::example);
  return found != rest_.end() && found->base.badness > 0;
}

Screen::Result Screen::Try(harness::WorkerKernel& candidate) {
  Result result;
  double shares = 0;
  double failing = 0;
  for (const auto& [example, base] : core_) {
    // What has not helped with the first failing example need not meet the second.
    if (base.badness > 0 && failing > 0 && shares > 1 / kNoise) break;
    const Example::Result now = Run(*example, candidate);
    if (example == core_[0].example) {
      result.has_run = now.has_returned();
      if (result.has_run) NoteChanges(base, now, result);
      if (!result.touches_bad) return result;
    }
    if (now.badness > base.badness * kNoise || (base.has_returned() && !now.has_returned()))
      return result;
    result.has_stray_load = result.has_stray_load || now.has_stray_load;
    if (base.badness == 0) continue;
    shares += now.badness / base.badness;
    ++failing;
  }
  result.is_harmless = true;
  result.remaining = shares / std::max(failing, 1.0);
  if (result.remaining > 0) {
    const Example* milestone = examples_.milestone();
    if (milestone != nullptr && milestone->Run(candidate).badness == 0)
      result.remaining = std::min(result.remaining, kRemainingAtMilestone);
    return result;
  }
  std::unique_lock lock(mutex_);
  const std::vector<const Example*> order = rest_order_;
  lock.unlock();
  for (const Example* example : order) {
    const Example::Result now = Run(*example, candidate);
    result.has_stray_load = result.has_stray_load || now.has_stray_load;
    if (now.badness == 0) continue;
    result.is_harmless = Fails(*example);
    result.remaining = result.is_harmless ? kRemainingOfNearMiss : 1;
    lock.lock();
    std::erase(rest_order_, example);
    rest_order_.insert(rest_order_.begin(), example);
    return result;
  }
  result.passes = true;
  return result;
}

}  // namespace heddle::fix
