#include "heddle/check/coverage.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/core/error.h"
#include "heddle/core/text.h"

namespace heddle::check {
namespace {

// A pass needs one trial that ran for this many that were refused.
constexpr int64_t kMostRefusalsPerTrial = 3;
constexpr size_t kReasonsShown = 3;

std::vector<std::string> DescribeCoverage(const ops::Signature& signature,
                                          std::span<const Trial> trials) {
  std::vector<std::string> spans;
  for (const ops::SizeSpec& size : signature.operation->spec().sizes) {
    std::set<int64_t> values;
    for (const Trial& trial : trials) values.insert(trial.problem.size(size.name));
    if (signature.Follows(size) || values.empty()) continue;
    spans.push_back(size.name + " " + FormatRanges({{*values.begin(), *values.rbegin()}}));
  }
  std::vector<std::string> kinds;
  for (const Trial& trial : trials) {
    if (std::count(kinds.begin(), kinds.end(), trial.Describe()) == 0)
      kinds.push_back(trial.Describe());
  }
  return {fmt::format("{}: {}", Count(std::ssize(trials), "trial"), Join(spans, ", ")),
          "inputs: " + Join(kinds, ", ")};
}

}  // namespace

void Coverage::NoteRefusal(const std::string& name, const std::string& reason) {
  refusals_.push_back({name, reason});
}

void Coverage::Note(const std::string& name, const Trial& trial, const TrialResult& result) {
  if (result.is_skipped) {
    if (!signature_.operation->IsGuessed(trial.inputs)) has_skipped_ = true;
    return;
  }
  if (IsRefused(result)) {
    if (!trial.has_view()) ++refused_;
    return;
  }
  if (!trial.has_view()) ++accepted_;
  numbers_compared_ += result.numbers_compared;
  if (!signature_.operation->IsGuessed(trial.inputs)) unjudged_ += result.unjudged;
  if (seen_.emplace(name, trial.repeats).second) tried_.push_back(trial);
}

void Coverage::RequireEnough(bool has_passed) const {
  if (tried_.empty() && !refusals_.empty())
    throw UsageError("the kernel refuses every trial, the first because " + refusals_[0].reason);
  if (!has_passed) return;
  if (unjudged_ > numbers_compared_) {
    throw UsageError(
        "the reference overflows in the kernel's type for most elements, so too little was "
        "compared. Give a wider --dtype, or smaller inputs with --make-inputs.");
  }
  if (numbers_compared_ == 0) {
    throw UsageError(
        "the reference and the kernel give NaN or Inf for every element, so nothing was "
        "compared. Give inputs on which the reference is defined, with --inputs.");
  }
  const auto stays_at_one = [&](const ops::SizeSpec& size) {
    return !size.is_flag && !size.formula && signature_.rule(size.name).is_free() &&
           std::all_of(tried_.begin(), tried_.end(),
                       [&](const Trial& trial) { return trial.problem.size(size.name) == 1; });
  };
  const std::vector<ops::SizeSpec>& sizes = signature_.operation->spec().sizes;
  if (refused_ == 0 || (refused_ <= kMostRefusalsPerTrial * accepted_ &&
                        std::none_of(sizes.begin(), sizes.end(), stays_at_one)))
    return;
  const auto example = std::find_if(sizes.rbegin(), sizes.rend(), [&](const ops::SizeSpec& size) {
    return &size == sizes.data() || (!size.is_flag && !signature_.Follows(size));
  });
  throw UsageError(fmt::format(
      "the kernel refuses {} of {}, and the rest are too few or too small for a pass. The first "
      "is {}: {}\nSay which sizes it takes, as in --shape '{}%64'.",
      refused_, Count(refused_ + accepted_, "trial"), refusals_[0].trial, refusals_[0].reason,
      example->name));
}

void Coverage::AddTo(CheckReport& report) const {
  report.trials = std::ssize(tried_);
  for (std::string& line : DescribeCoverage(signature_, tried_))
    report.tried.push_back(std::move(line));
  std::vector<std::string> judged;
  std::vector<std::string> unjudged;
  for (const ops::Role& role : signature_.base.roles) {
    // An inout tensor that holds a result has been compared as that.
    if (!role.is_output() ||
        (role.access == ops::Access::kLeft && !judged_outputs_.contains(role.Label())))
      continue;
    (judged_outputs_.contains(role.Label()) ? judged : unjudged).push_back(role.Label());
  }
  if (report.passed() && (signature_.base.output_count > 1 ||
                          signature_.base.output().access != ops::Access::kResult)) {
    report.tried.push_back("outputs: " + Join(judged, ", "));
    if (!unjudged.empty())
      report.not_tried.push_back(Join(unjudged, ", ") +
                                 ", which the kernel or the reference does not give");
  }
  if (unjudged_ > 0) {
    report.not_tried.push_back(
        fmt::format("{} of {}, where the reference is not finite in the kernel's type", unjudged_,
                    Count(unjudged_ + numbers_compared_, "element")));
  }
  if (refused_ > 0) {
    report.not_tried.push_back(fmt::format("{} of {}, which the kernel refuses", refused_,
                                           Count(refused_ + accepted_, "trial")));
  }
  std::set<std::string> reasons;
  for (const auto& [trial, reason] : refusals_) {
    if (reasons.size() < kReasonsShown && reasons.insert(reason).second)
      report.not_tried.push_back(
          fmt::format("what the kernel refuses, such as {}: {}", trial, reason));
  }
}

}  // namespace heddle::check
