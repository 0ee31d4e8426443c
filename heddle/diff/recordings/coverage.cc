#include "heddle/diff/recordings/coverage.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/core/error.h"
#include "heddle/core/text.h"

namespace heddle::diff {
namespace {

using Kind = Moment::Kind;
using Parameter = Coverage::Parameter;

constexpr size_t kNamesShown = 3;

std::set<Parameter> ParametersWithGradients(const Recording& recording) {
  std::set<Parameter> parameters;
  for (const Moment& moment : recording.moments()) {
    if (moment.kind != Kind::kParameterGradients) continue;
    for (const auto& [name, pieces] : moment.tensors) parameters.emplace(moment.module, name);
  }
  return parameters;
}

bool HasParameter(const Recording& recording, const Parameter& parameter) {
  const Moment* entry = recording.FindCall(Kind::kEnter, parameter.first, 0);
  return entry != nullptr && (Named(entry->weights, parameter.second) != nullptr ||
                              Named(entry->weights, parameter.second + "/row sums") != nullptr);
}

std::string NameOf(const Parameter& parameter) { return parameter.first + "." + parameter.second; }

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
      std::any_of(other.moments().begin(), other.moments().end(), is_missing);
  if (!one.failure().empty() && (lacks_something || !other.failure().empty())) {
    throw UsageError(fmt::format(
        "the {} run ended early: {}. The runs agree up to there, and the rest was not compared. "
        "Mend that failure, and record again.",
        side, one.failure()));
  }
  const auto is_unfinished_model = [](const Moment& moment) {
    return moment.kind == Kind::kEnter && moment.step == 0 && moment.caller < 0 &&
           moment.partner < 0;
  };
  if (!one.cut_short().empty() &&
      std::any_of(one.moments().begin(), one.moments().end(), is_unfinished_model)) {
    throw UsageError(fmt::format(
        "the {} recording ends inside the first call of the model: {}. The runs agree up to "
        "there, and the rest was not compared.",
        side, one.cut_short()));
  }
}

}  // namespace

std::optional<Finding> FindMissingGradient(const Recording& actual, const Recording& expected) {
  const std::set<Parameter> trained = ParametersWithGradients(actual);
  const std::set<Parameter> wanted = ParametersWithGradients(expected);
  // A framework may keep every gradient where the recorder does not look.
  if (trained.empty() || wanted.empty() || !actual.failure().empty() || !expected.failure().empty())
    return std::nullopt;
  for (const bool is_missing : {true, false}) {
    const Recording& without = is_missing ? actual : expected;
    if (without.is_full()) continue;
    std::vector<Parameter> odd;
    std::vector<std::string> names;
    for (const Parameter& parameter : is_missing ? wanted : trained) {
      if ((is_missing ? trained : wanted).contains(parameter) || !HasParameter(without, parameter))
        continue;
      odd.push_back(parameter);
      names.push_back(NameOf(parameter));
    }
    if (odd.empty()) continue;
    return Finding{
        .cause = Cause::kMissingGradient,
        .summary = fmt::format("only the {} run has a gradient for {}",
                               is_missing ? "expected" : "actual", JoinSome(names, kNamesShown)),
        .detail =
            "Both runs have the parameter. In the other it is frozen, or cut off from the loss.",
        .tensor = odd[0].second,
        .module = odd[0].first};
  }
  return std::nullopt;
}

std::set<std::string> UncomparedGradients(const Recording& expected, const Coverage& coverage) {
  std::set<std::string> names;
  for (const Parameter& parameter : ParametersWithGradients(expected)) {
    if (!coverage.gradients.contains(parameter)) names.insert(NameOf(parameter));
  }
  return names;
}

void RequireCoverage(const Recording& actual, const Recording& expected, const Coverage& coverage) {
  RequireWholeRun("actual", actual, expected);
  RequireWholeRun("expected", expected, actual);
  if (!coverage.all_nan.empty()) {
    throw UsageError(
        fmt::format("the output of {} is NaN or Inf throughout in both runs, so they cannot be "
                    "told apart from there "
                    "on. `heddle launch --check nan` helps to find the cause.",
                    OneLine(coverage.all_nan)));
  }
  // A loss scaler overflows on purpose in its first steps, so any one finite gradient will do.
  for (const Parameter& parameter : coverage.overflowed) {
    if (coverage.gradients.contains(parameter)) continue;
    throw UsageError(
        fmt::format("the gradient of {} is NaN or Inf throughout in both runs, so the "
                    "backward passes were not compared. Look at the loss, or record more steps.",
                    OneLine(NameOf(parameter))));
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
  const std::set<Parameter> wanted = ParametersWithGradients(expected);
  const auto is_recorded = [&](const Parameter& parameter) {
    return actual.FindCall(Kind::kEnter, parameter.first, 0) != nullptr;
  };
  const auto first = std::find_if(wanted.begin(), wanted.end(), is_recorded);
  if (first != wanted.end() && coverage.gradients.empty()) {
    throw UsageError(fmt::format(
        "the outputs agree, but no gradient of a parameter could be compared: the expected run has "
        "them, such as that of {}, and the actual run has none to match. It may skip the backward "
        "pass, or keep gradients outside `.grad`. To compare outputs alone, record the expected "
        "run without a backward pass.",
        OneLine(NameOf(*first))));
  }
}

}  // namespace heddle::diff
