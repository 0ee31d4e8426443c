#include "heddle/diff/recordings/coverage.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/core/error.h"
#include "heddle/core/text.h"
#include "heddle/diff/recordings/step.h"

namespace heddle::diff {
namespace {

using Kind = Moment::Kind;

int64_t CountExits(const Recording& recording) {
  return std::count_if(recording.moments().begin(), recording.moments().end(),
                       [](const Moment& moment) { return moment.kind == Kind::kExit; });
}

// What `other` has gone on to do counts for nothing if `one` never came that far.
void RequireWholeRun(std::string_view side, const Recording& one, const Recording& other) {
  const auto is_missing = [&](const Moment& moment) {
    return moment.kind != Kind::kReduction && one.Find(moment.key) == nullptr;
  };
  const bool lacks_something =
      std::any_of(other.moments().begin(), other.moments().end(), is_missing) ||
      CountSteps(one.logs()) < CountSteps(other.logs());
  if (!one.logs().failure.empty() && (lacks_something || !other.logs().failure.empty())) {
    throw UsageError(fmt::format(
        "the {} run ended early: {}. The runs agree up to there, and the rest was not compared. "
        "Fix that failure, and record again.",
        side, one.logs().failure));
  }
  const auto is_unfinished_model = [](const Moment& moment) {
    return moment.kind == Kind::kEnter && moment.call == 0 && moment.step == 0 &&
           moment.caller < 0 && moment.partner < 0;
  };
  const std::string& reason =
      one.logs().modules_end.empty() ? one.logs().cut_short : one.logs().modules_end;
  if (!reason.empty() && CountSteps(one.logs()) == 0 &&
      std::any_of(one.moments().begin(), one.moments().end(), is_unfinished_model)) {
    throw UsageError(fmt::format(
        "the {} recording ends inside the first call of the model: {}. The runs agree up to "
        "there, and the rest was not compared.",
        side, reason));
  }
}

}  // namespace

std::set<std::string> Coverage::UncomparedGradients() const {
  std::set<std::string> names;
  for (const ParameterName& name : trained) {
    if (!gradients.contains(name)) names.insert(FullName(name));
  }
  return names;
}

void RequireCoverage(const Recording& actual, const Recording& expected, const Coverage& coverage) {
  RequireWholeRun("actual", actual, expected);
  RequireWholeRun("expected", expected, actual);
  if (!coverage.all_nan.empty()) {
    throw UsageError(fmt::format(
        "the output of {} is NaN or Inf throughout in both runs, so they cannot be "
        "told apart from there on. `heddle launch --check nan` helps to find the cause.",
        OneLine(coverage.all_nan)));
  }
  // A loss scaler overflows on purpose in its first steps, so any one finite gradient will do.
  for (const ParameterName& parameter : coverage.overflowed) {
    if (coverage.gradients.contains(parameter)) continue;
    throw UsageError(
        fmt::format("the gradient of {} is NaN or Inf throughout in both runs, so the "
                    "backward passes were not compared. Look at the loss, or record more steps.",
                    OneLine(FullName(parameter))));
  }
  const auto is_compared = [&](const ParameterName& name) {
    return coverage.gradients.contains(name) || coverage.updates.contains(name);
  };
  const int64_t compared = std::ranges::count_if(coverage.trained, is_compared);
  // Schema 1 has only the gradients of the modules that --record-only names.
  const bool has_all = actual.logs().schema > 1;
  if (compared > 0 && (2 * compared >= std::ssize(coverage.trained) || !has_all)) return;
  if (compared > 0) {
    throw UsageError(
        fmt::format("only {} of {} could be compared, and not {}. The two models must name their "
                    "modules alike.",
                    compared, Count(std::ssize(coverage.trained), "trained parameter"),
                    OneLine(*coverage.UncomparedGradients().begin())));
  }
  if (!coverage.unjoined_output.empty()) {
    throw UsageError(fmt::format(
        "the ranks' outputs of {} fit no known way of cutting the expected one, so the model's "
        "result was not compared. Compare the shapes that the two runs return.",
        OneLine(coverage.unjoined_output)));
  }
  const int64_t calls = std::min(CountExits(actual), CountExits(expected));
  if (2 * std::ssize(coverage.exits) < calls || coverage.exits.empty()) {
    throw UsageError(fmt::format(
        "only {} of {} of modules could be compared. The two models must name their modules alike.",
        coverage.exits.size(), Count(calls, "call")));
  }
  const auto is_recorded = [&](const ParameterName& name) {
    return actual.FindCall(Kind::kEnter, name.first, 0) != nullptr;
  };
  const auto first = std::ranges::find_if(coverage.trained, is_recorded);
  if (first != coverage.trained.end()) {
    throw UsageError(fmt::format(
        "the outputs agree, but no gradient of a parameter could be compared: the expected run has "
        "them, such as that of {}, and the actual run has none to match. It may skip the backward "
        "pass, or keep gradients where heddle does not look. To compare outputs alone, record the "
        "expected run without a backward pass.",
        OneLine(FullName(*first))));
  }
}

}  // namespace heddle::diff
