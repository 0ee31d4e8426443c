#include "heddle/check/diagnosis/experimenter.h"

#include <algorithm>
#include <cmath>

#include "heddle/core/random.h"
#include "heddle/kernels/copy.h"

namespace heddle::check {

namespace {

// Experiments end after this many crashes. On a GPU each costs a second, to start CUDA again.
constexpr int kMostCrashesOnCpu = 60;
constexpr int kMostCrashesOnGpu = 6;
// In units of Operation::Work, about a second. Twice the failing trial's work is always allowed.
constexpr double kMostWorkOnCpu = 3e9;
constexpr double kMostWorkOnGpu = 1e11;
// A pattern needs this many bad elements to be told from chance.
constexpr int64_t kFewestRevealingElements = 40;
// A shorter row or sum hides which of its indices are mixed up.
constexpr int64_t kShortestRevealingAxis = 7;

}  // namespace

Experimenter::Experimenter(const ops::Signature& signature, harness::Kernel& kernel, Device& device,
                           Trial failing)
    : signature_(signature),
      kernel_(kernel),
      runner_(signature, kernel, device),
      base_(std::move(failing)),
      on_gpu_(device.kind() == DeviceKind::kCuda),
      aborts_left_(on_gpu_ ? kMostCrashesOnGpu : kMostCrashesOnCpu) {}

std::vector<std::string> Experimenter::MovableSizes(bool pinned_too) const {
  std::vector<std::string> names;
  for (const ops::SizeSpec& size : operation().spec().sizes) {
    const ops::SizeRule& rule = signature_.rule(size.name);
    if (!size.is_flag && !base_.given && (rule.is_free() || (pinned_too && rule.pinned)))
      names.push_back(size.name);
  }
  return names;
}

bool Experimenter::IsTiled(const std::string& size) const {
  const std::string& axis = operation().FindSize(size)->axis;
  return axis == "token" || axis == "dim";
}

std::optional<Trial> Experimenter::At(const ops::Sizes& changes) const {
  Trial trial = base_;
  for (const auto& [name, value] : changes) {
    const ops::SizeRule& rule = signature_.rule(name);
    if (value == trial.problem.size(name)) continue;
    const bool too_small = value < (operation().FindSize(name)->is_flag ? 0 : 1);
    if (base_.given || !rule.passed || rule.built_in || too_small || value % rule.multiple != 0 ||
        value > rule.cap)
      return std::nullopt;
    trial.problem.sizes[name] = value;
  }
  trial.problem = signature_.At(trial.problem.sizes);
  trial.problem.focus = base_.problem.focus;
  trial.seed = RandomWord(base_.seed, 1);
  const double affordable = std::max(on_gpu_ ? kMostWorkOnGpu : kMostWorkOnCpu,
                                     2 * operation().Work(base_.problem.sizes));
  if (!operation().WhyInvalid(trial.problem.sizes).empty() ||
      operation().Work(trial.problem.sizes) > affordable)
    return std::nullopt;
  return trial;
}

std::optional<TrialResult> Experimenter::Run(const std::optional<Trial>& trial) {
  if (!trial || aborts_left_ <= 0) return std::nullopt;
  TrialResult result;
  try {
    result = runner_.Run(*trial);
  } catch (const ops::UndefinedError&) {
    return std::nullopt;
  }
  if (IsRefused(result) || result.is_skipped) return std::nullopt;
  if (result.aborted) --aborts_left_;
  if (result.aborted && result.aborted->outcome.end == harness::Outcome::End::kHung)
    aborts_left_ = 0;
  return result;
}

bool Experimenter::Shows(const std::optional<Trial>& trial, Symptom symptom) {
  const auto result = Run(trial);
  return result && check::Shows(*result, symptom);
}

bool Experimenter::IsRight(const std::optional<Trial>& trial) {
  const auto result = Run(trial);
  return result && !result->aborted && result->wrong.count == 0 &&
         result->unwritten.count < result->unwritten.compared;
}

Trial Experimenter::Shrink(Symptom symptom, ShrinkGoal goal) {
  const bool reveals = goal == ShrinkGoal::kRevealing;
  // Primes, which no mix-up turns into one another; or else the sizes at the edges of tiles.
  const Shape ladder = reveals ? Shape{2, 3, 5, 7, 11, 19, 23, 37, 41, 69, 75, 137, 269}
                               : Shape{1,  2,  3,   4,   5,   8,   9,   16,  17,   32,  33,
                                       64, 65, 128, 129, 256, 257, 512, 513, 1024, 1025};
  Trial smallest = base_;
  const auto lower = [&](const std::string& name, int64_t value) {
    ops::Sizes sizes = smallest.problem.sizes;
    std::erase_if(sizes, [&](const auto& size) {
      return signature_.Follows(*operation().FindSize(size.first));
    });
    const auto taken = [&](const auto& size) { return size.second == value; };
    if (value >= sizes[name] || (reveals && std::any_of(sizes.begin(), sizes.end(), taken)))
      return false;
    sizes[name] = value;
    const std::optional<Trial> trial = At(sizes);
    const auto result = Run(trial);
    if (!result || !check::Shows(*result, symptom) ||
        (reveals && result->wrong.count < kFewestRevealingElements))
      return false;
    smallest = *trial;
    return true;
  };
  // Once one size is small, another that resisted may follow.
  for (int round = 0; round < (reveals ? 1 : 2); ++round) {
    for (const std::string& name : MovableSizes(reveals)) {
      for (const int64_t step : ladder) {
        if ((!reveals || !IsTiled(name) || step >= kShortestRevealingAxis) &&
            lower(name, signature_.rule(name).Nearest(step)))
          break;
      }
    }
  }
  for (const ops::SizeSpec& size : operation().spec().sizes) {
    if (size.is_flag && !reveals && signature_.rule(size.name).is_free()) lower(size.name, 0);
  }
  return smallest;
}

std::optional<ops::Experiments::Seen> Experimenter::Try(const std::string& kind,
                                                        const ops::Sizes& changes) {
  std::optional<Trial> trial = At(changes);
  if (trial) {
    trial->inputs = kind;
    if (kind != base_.inputs) trial->given = nullptr;
  }
  const auto result = Run(trial);
  if (!result || result->aborted) return std::nullopt;
  return Seen{result->wrong.count == 0 && result->unwritten.count < result->unwritten.compared,
              result->wrong.worst && !std::isfinite(result->wrong.worst->actual),
              ToValues(result->first_piece.actual)};
}

}  // namespace heddle::check
