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

LargeSizes::LargeSizes(const ops::Signature& signature, const Request& request, Trial small)
    : signature_(signature),
      small_(std::move(small)),
      most_seconds_(request.thorough ? kMostSecondsIfThorough : kMostSeconds) {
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

std::optional<Trial> LargeSizes::Next() {
  while (!steps_.empty()) {
    const Step step = steps_.front();
    steps_.pop_front();
    const bool continues = step.size == last_.size;
    size_growth_ =
        continues ? static_cast<double>(step.value) / static_cast<double>(last_.value) : 1;
    if (!continues) last_seconds_ = 0;
    std::optional<Trial> trial = TrialAt(step);
    if (!trial) continue;
    const double by_work = signature_.operation->Work(trial->problem.sizes) / kFastestRate;
    if (std::max(last_seconds_ * size_growth_ * last_growth_, by_work) > most_seconds_) {
      not_tried_.push_back(
          fmt::format("{} of {} and up with the other sizes small, which would take long; "
                      "--thorough goes further",
                      step.size, step.value));
      std::erase_if(steps_, [&](const Step& later) { return later.size == step.size; });
      continue;
    }
    last_ = step;
    return trial;
  }
  return std::nullopt;
}

void LargeSizes::NoteSeconds(double seconds) {
  last_growth_ =
      last_seconds_ > 0 ? std::clamp(seconds / last_seconds_ / size_growth_, 1.0, size_growth_) : 1;
  last_seconds_ = seconds;
}

}  // namespace heddle::check
