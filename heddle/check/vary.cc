#include "heddle/check/vary.h"

#include <fmt/format.h>

#include <set>

#include "heddle/check/timing/views.h"
#include "heddle/core/text.h"

namespace heddle::check {
namespace {

// With its backward pass, if that was timed at the same shape.
double SecondsOfFirstShape(const Speed& speed) {
  double seconds = 0;
  for (const Timing& timing : speed.timing) {
    if (timing.shape == speed.timing[0].shape) seconds = timing.seconds;
  }
  return seconds;
}

}  // namespace

CheckReport CheckEachSetting(const Request& request,
                             const std::function<CheckReport(const Request&)>& check) {
  std::optional<CheckReport> shown;
  std::vector<CheckReport::Setting> runs;
  std::optional<CheckReport> fastest;
  for (const std::vector<harness::Override>& overrides : request.combinations) {
    Request one = request;
    one.kernel->overrides = overrides;
    if (shown && !shown->passed()) one.save.clear();
    if (fastest) one.timed_shape = fastest->timing[0].shape;
    CheckReport report = check(one);
    runs.push_back({.passed = report.passed()});
    for (const harness::Override& value : overrides) runs.back().values.push_back(value.ToString());
    if (!report.timing.empty()) {
      runs.back().seconds = SecondsOfFirstShape(report);
      report.fastest = runs.back().values;
      if (!fastest || *runs.back().seconds < SecondsOfFirstShape(*fastest)) fastest = report;
    }
    if (!shown || (shown->passed() && !report.passed())) shown = std::move(report);
  }
  if (fastest && shown->passed()) {
    shown = std::move(fastest);
  } else if (fastest) {
    static_cast<Speed&>(*shown) = *fastest;
  }
  std::set<std::string> flips;
  std::vector<std::string> pairs;
  for (const auto& failing : runs) {
    for (const auto& passing : runs) {
      std::vector<size_t> differing;
      for (size_t i = 0; i < failing.values.size(); ++i) {
        if (failing.values[i] != passing.values[i]) differing.push_back(i);
      }
      if (failing.passed || !passing.passed || differing.size() != 1) continue;
      const std::string& bad = failing.values[differing[0]];
      if (!flips.insert(request.combinations[0][differing[0]].name).second) continue;
      pairs.push_back(
          fmt::format("it fails with {} and passes with {}", bad, passing.values[differing[0]]));
    }
    shown->tried.push_back(
        fmt::format("{}: {}{}", Join(failing.values, " "), failing.passed ? "pass" : "fail",
                    failing.seconds ? ", " + FormatSeconds(*failing.seconds) : ""));
  }
  shown->settings = runs;
  shown->flipped_by.assign(flips.begin(), flips.end());
  if (!shown->passed() && runs.size() > 1) {
    shown->findings[0].detail +=
        flips.empty() ? " It fails with every setting."
                      : fmt::format(" The verdict flips with {}: {}.",
                                    Join(shown->flipped_by, " and "), Join(pairs, "; "));
  }
  return std::move(*shown);
}

}  // namespace heddle::check
