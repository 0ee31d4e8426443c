#include "heddle/check/large_sizes.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/core/random.h"

namespace heddle::check {
namespace {

// Tokens go to the thousands, widths to 16,384, and vocabularies past 2^17. The first step shows
// whether the time grows faster than the size, as attention's does.
constexpr int64_t kTokens[] = {259, 1027, 4101};
constexpr int64_t kWidths[] = {259, 1027, 4101, 16384};
constexpr int64_t kVocabularies[] = {1027, 4101, 16384, 65539, 131075};
// The other sizes are at most this, which still gives a kernel a second row.
constexpr int64_t kSmall = 3;
// For one step. It is enough for a plain loop to get to the end, and not for an interpreter.
constexpr double kMostSeconds = 0.6;
// A GPU that is shared adds tenths of a second to every trial, however small.
constexpr double kMostSecondsOnGpu = 4;
// Triton compiles a block as wide as a row of 65,539 for 15 s, and a wider one for longer.
constexpr double kMostSecondsOfCompiling = 10;
constexpr double kMostSecondsIfThorough = 60;
// In units of Operation::Work for each second. It rules out a first step that pinned sizes make
// huge.
constexpr double kFastestRate = 1e10;

std::span<const int64_t> ValuesFor(const ops::OperationSpec& spec, const ops::SizeSpec& size) {
  if (std::ranges::count(spec.vocabularies, size.name) > 0) return kVocabularies;
  if (size.axis == "dim") return kWidths;
  return size.axis == "token" ? kTokens : std::span<const int64_t>();
}

}  // namespace

LargeSizes::LargeSizes(const ops::Signature& signature, const Request& request, DeviceKind device,
                       Trial small)
    : signature_(signature),
      small_(std::move(small)),
      is_on_gpu_(device == DeviceKind::kCuda),
      most_seconds_(is_on_gpu_ ? kMostSecondsOnGpu : kMostSeconds) {
  if (request.thorough) most_seconds_ = kMostSecondsIfThorough;
  const ops::OperationSpec& spec = signature.operation->spec();
  for (const ops::SizeSpec& size : spec.sizes) {
    const ops::SizeRule& rule = signature.rule(size.name);
    if (small_.given || !rule.is_free() || size.is_flag) continue;
    int64_t& own = small_.problem.sizes[size.name];
    own = rule.Nearest(std::min(own, kSmall));
    for (const int64_t value : ValuesFor(spec, size)) {
      if (value <= rule.cap) steps_.push_back({size.name, rule.Nearest(value)});
    }
    if (size.in_use > 0) steps_.push_back({size.name, rule.Nearest(size.in_use)});
  }
}

std::optional<Trial> LargeSizes::TrialAt(const Step& step) const {
  Trial trial = small_;
  ops::Sizes sizes = trial.problem.sizes;
  sizes[step.size] = step.value;
  signature_.operation->RoundToValid(sizes);
  trial.problem = signature_.At(sizes);
  trial.seed = RandomWord(small_.seed, step.value);
  if (!signature_.operation->WhyInvalid(trial.problem.sizes).empty()) return std::nullopt;
  return trial;
}

double LargeSizes::PredictSeconds(const Step& step) const {
  if (timings_.empty() || timings_.back().step.size != step.size) return 0;
  const auto ratio = [](const Step& a, const Step& b) {
    return static_cast<double>(a.value) / static_cast<double>(b.value);
  };
  const Timing& last = timings_.back();
  double beyond_linear = 1;
  if (timings_.size() > 1 && timings_.end()[-2].step.size == step.size) {
    const Timing& before = timings_.end()[-2];
    const double growth = std::max(ratio(last.step, before.step), 1.0);
    beyond_linear = std::clamp(last.seconds / before.seconds / growth, 1.0, growth);
  }
  return last.seconds * ratio(step, last.step) * beyond_linear;
}

std::optional<Trial> LargeSizes::Next() {
  while (!steps_.empty()) {
    const Step step = steps_.front();
    const bool seems_slow = PredictSeconds(step) > most_seconds_;
    // A GPU's kernel is often compiled at its first call with a shape, and is then quick.
    if (seems_slow && is_on_gpu_ && !timings_.back().is_repeated &&
        timings_.back().seconds < std::max(most_seconds_, kMostSecondsOfCompiling)) {
      timings_.back().is_repeated = true;
      return TrialAt(timings_.back().step);
    }
    steps_.pop_front();
    std::optional<Trial> trial = TrialAt(step);
    if (!trial) continue;
    const double by_work = signature_.operation->Work(trial->problem.sizes) / kFastestRate;
    if (seems_slow || by_work > most_seconds_) {
      not_tried_.push_back(
          fmt::format("{} of {} and up with the other sizes small, which would take long; "
                      "--thorough goes further",
                      step.size, step.value));
      std::erase_if(steps_, [&](const Step& later) { return later.size == step.size; });
      continue;
    }
    timings_.push_back({step});
    return trial;
  }
  return std::nullopt;
}

void LargeSizes::NoteSeconds(double seconds) {
  constexpr double kLeastSeconds = 1e-6;
  timings_.back().seconds = std::max(seconds, kLeastSeconds);
}

}  // namespace heddle::check
