#include "heddle/check/diagnosis/lab.h"

#include <algorithm>
#include <cmath>

#include "heddle/core/random.h"
#include "heddle/kernels/copy.h"

namespace heddle::check {

bool Shows(const TrialResult& result, Symptom symptom) {
  if (symptom == Symptom::kAborted) return result.aborted.has_value();
  if (symptom == Symptom::kTrespass) return result.trespass.has_value();
  return (symptom == Symptom::kWrong ? result.wrong : result.unwritten).count > 0;
}

// After a crash, starting CUDA again takes a second.
Lab::Lab(const Call& call, Kernel& kernel, Device& device, Trial failing)
    : call_(call),
      kernel_(kernel),
      bench_(call, kernel, device),
      base_(std::move(failing)),
      on_gpu_(device.kind() == DeviceKind::kCuda),
      aborts_left_(on_gpu_ ? 6 : 60) {}

std::vector<std::string> Lab::MovableSizes(bool pinned_too) const {
  std::vector<std::string> names;
  for (const SizeSpec& size : operation().spec().sizes) {
    const SizeRule& rule = call_.rule(size.name);
    if (!size.is_flag && !base_.given && (rule.is_free() || (pinned_too && rule.pinned)))
      names.push_back(size.name);
  }
  return names;
}

std::optional<Trial> Lab::At(const Sizes& changes) const {
  Trial trial = base_;
  for (const auto& [name, value] : changes) {
    const SizeRule& rule = call_.rule(name);
    if (value == trial.problem.size(name)) continue;
    const bool too_small = value < (operation().FindSize(name)->is_flag ? 0 : 1);
    if (base_.given || !rule.passed || rule.built_in || too_small || value % rule.multiple != 0 ||
        value > rule.cap)
      return std::nullopt;
    trial.problem.sizes[name] = value;
  }
  trial.problem = call_.At(trial.problem.sizes);
  trial.seed = RandomWord(base_.seed, 1);
  const double affordable =
      std::max(on_gpu_ ? 1e11 : 3e9, 2 * operation().Work(base_.problem.sizes));
  if (!operation().Objection(trial.problem.sizes).empty() ||
      operation().Work(trial.problem.sizes) > affordable)
    return std::nullopt;
  return trial;
}

std::optional<TrialResult> Lab::Run(const std::optional<Trial>& trial) {
  if (!trial || aborts_left_ <= 0) return std::nullopt;
  TrialResult result = bench_.Run(*trial);
  if (IsRefused(result)) return std::nullopt;
  if (result.aborted)
    aborts_left_ -= result.aborted->outcome.end == Outcome::End::kHung ? aborts_left_ : 1;
  return result;
}

bool Lab::Shows(const std::optional<Trial>& trial, Symptom symptom) {
  const auto result = Run(trial);
  return result && check::Shows(*result, symptom);
}

bool Lab::IsRight(const std::optional<Trial>& trial) {
  const auto result = Run(trial);
  return result && !result->aborted && result->wrong.count == 0 &&
         result->unwritten.count < result->unwritten.compared;
}

Trial Lab::Shrink(Symptom symptom, bool telling) {
  const Shape ladder = telling ? Shape{2, 3, 5, 7, 11, 19, 23, 37, 41, 69, 75, 137, 269}
                               : Shape{1,  2,  3,   4,   5,   8,   9,   16,  17,   32,  33,
                                       64, 65, 128, 129, 256, 257, 512, 513, 1024, 1025};
  Trial smallest = base_;
  const auto lower = [&](const std::string& name, int64_t value) {
    Sizes sizes = smallest.problem.sizes;
    std::erase_if(
        sizes, [&](const auto& size) { return call_.Follows(*operation().FindSize(size.first)); });
    const auto taken = [&](const auto& size) { return size.second == value; };
    if (value >= sizes[name] || (telling && std::any_of(sizes.begin(), sizes.end(), taken)))
      return false;
    sizes[name] = value;
    const std::optional<Trial> trial = At(sizes);
    // A pattern needs a good many bad elements to be told from chance.
    const auto result = Run(trial);
    if (!result || !check::Shows(*result, symptom) || (telling && result->wrong.count < 40))
      return false;
    smallest = *trial;
    return true;
  };
  for (int round = 0; round < (telling ? 1 : 2); ++round) {
    for (const std::string& name : MovableSizes(telling)) {
      const bool long_axis =
          operation().FindSize(name)->axis == "token" || operation().FindSize(name)->axis == "dim";
      for (const int64_t step : ladder) {
        if ((!telling || !long_axis || step >= 7) && lower(name, call_.rule(name).Nearest(step)))
          break;
      }
    }
  }
  for (const SizeSpec& size : operation().spec().sizes) {
    if (size.is_flag && !telling && call_.rule(size.name).is_free()) lower(size.name, 0);
  }
  return smallest;
}

std::optional<Experiments::Seen> Lab::Try(const std::string& kind, const Sizes& changes) {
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

std::vector<bool> Differences(const Tensor& a, const Tensor& b, const Tensor& tolerance) {
  const std::vector<double> left = ToValues(a);
  const std::vector<double> right = ToValues(b);
  const std::vector<double> allowed = ToValues(tolerance);
  std::vector<bool> differs(left.size());
  for (size_t i = 0; i < left.size(); ++i) {
    differs[i] = std::isfinite(left[i]) != std::isfinite(right[i]) ||
                 (std::isfinite(left[i]) && std::abs(left[i] - right[i]) > 2 * allowed[i]);
  }
  return differs;
}

bool Any(const std::vector<bool>& flags) {
  return std::find(flags.begin(), flags.end(), true) != flags.end();
}

}  // namespace heddle::check
