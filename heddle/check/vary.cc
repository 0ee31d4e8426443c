#include "heddle/check/vary.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "heddle/core/error.h"
#include "heddle/core/text.h"

namespace heddle::check {
namespace {

using Settings = std::vector<std::string>;

constexpr size_t kMostCombinations = 64;

std::vector<Settings> Combinations(const std::vector<std::string>& vary) {
  std::vector<Settings> all{{}};
  for (const std::string& text : vary) {
    const std::vector<std::string_view> words = Split(text, "=,");
    const auto is_empty = [](std::string_view word) { return Trim(word).empty(); };
    if (Split(text, "=").size() != 2 || text.find(',') < text.find('=') ||
        std::any_of(words.begin(), words.end(), is_empty))
      throw UsageError(fmt::format("--vary: cannot read '{}'. Write num_warps=1,4.", text));
    std::vector<Settings> longer;
    for (const Settings& start : all) {
      for (size_t i = 1; i < words.size(); ++i) {
        longer.push_back(start);
        longer.back().push_back(fmt::format("{}={}", Trim(words[0]), Trim(words[i])));
      }
    }
    all = std::move(longer);
    if (all.size() > kMostCombinations)
      throw UsageError(fmt::format("--vary may make {} combinations", kMostCombinations));
  }
  return all;
}

}  // namespace

CheckReport CheckEachSetting(const CheckOptions& options,
                             const std::function<CheckReport(const CheckOptions&)>& check) {
  std::optional<CheckReport> shown;
  std::vector<CheckReport::Setting> runs;
  for (const Settings& settings : Combinations(options.vary)) {
    CheckOptions one = options;
    one.settings = settings;
    if (shown && !shown->passed()) one.save.clear();
    CheckReport report = check(one);
    runs.push_back({settings, report.passed()});
    if (!shown || (shown->passed() && !report.passed())) shown = std::move(report);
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
      if (!flips.emplace(Split(bad, "=")[0]).second) continue;
      pairs.push_back(
          fmt::format("it fails with {} and passes with {}", bad, passing.values[differing[0]]));
    }
    shown->tried.push_back(
        fmt::format("{}: {}", Join(failing.values, " "), failing.passed ? "pass" : "fail"));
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
