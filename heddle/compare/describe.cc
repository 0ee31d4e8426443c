#include "heddle/compare/describe.h"

#include <fmt/format.h>

#include "heddle/core/text.h"

namespace heddle::compare {

namespace {

// A block counts as wrong throughout from this share on, since chance leaves a few of its elements
// within their tolerance.
constexpr double kSolidShare = 0.9;
// Further ranges are counted, so that a line stays readable.
constexpr size_t kMostRangesInSentence = 3;
constexpr size_t kMostRangesInTable = 12;

std::string DescribeWorst(const Region& region) {
  const BadElement& worst = *region.worst;
  std::vector<std::string> place;
  if (region.axes[0].size > 1) place.push_back(fmt::format("rank {}", worst.rank));
  for (size_t i = 0; i < worst.index.size(); ++i)
    place.push_back(fmt::format("{} {}", region.axes[i + 1].name, worst.index[i]));
  return fmt::format("{}{}got {:.7g}, expected {:.7g} (tolerance {:.2g})", Join(place, ", "),
                     place.empty() ? "" : ": ", worst.actual, worst.expected, worst.tolerance);
}

std::string Spelt(const NamedSizes& sizes) {
  std::vector<std::string> words;
  for (const auto& [name, size] : sizes) words.push_back(fmt::format("{}={}", name, size));
  return Join(words, " ");
}

// A user's own name for an axis, such as "t" or "heads", is left as it is.
bool IsUsualAxis(std::string_view name) {
  return name == "batch" || name == "token" || name == "head" || name == "dim";
}

// The subject of a sentence, whose verb must agree with it.
struct Phrase {
  std::string text;
  bool is_plural = false;
};

Phrase DescribeRegion(const Region& region) {
  std::vector<std::string> parts;
  std::vector<std::string> whole;
  bool is_plural = false;
  double box = 1;
  for (size_t i = 1; i < region.axes.size(); ++i) {
    const BadAxis& axis = region.axes[i];
    const int64_t count = CountIndices(axis.ranges);
    box *= static_cast<double>(count);
    if (count < axis.size) {
      const bool has_plural = count != 1 && IsUsualAxis(axis.name);
      if (parts.empty()) is_plural = has_plural;
      const std::string counted = Count(has_plural ? count : 1, axis.name);
      parts.push_back(counted.substr(counted.find(' ') + 1) + " " +
                      FormatRanges(axis.ranges, kMostRangesInSentence));
    } else if (axis.size > 1 && i + 1 < region.axes.size()) {
      whole.push_back(axis.name);
    }
  }
  std::string text = Join(parts, " and ");
  if (!whole.empty()) {
    const std::string last = whole.back();
    whole.pop_back();
    text += fmt::format("{}every {}{}{}", parts.empty() ? "" : " of ", Join(whole, ", "),
                        whole.empty() ? "" : " and ", last);
  }
  if (static_cast<double>(region.count) >= kSolidShare * box)
    return {text.empty() ? "the whole output" : text, is_plural};
  return {Count(region.count, "element") + (text.empty() ? "" : " in " + text), region.count != 1};
}

}  // namespace

std::string DescribeWrong(const Region& region) {
  const Phrase subject = DescribeRegion(region);
  return subject.text + (subject.is_plural ? " are wrong" : " is wrong");
}

std::string DescribeUnwritten(const Region& region) {
  const Phrase subject = DescribeRegion(region);
  return subject.text + (subject.is_plural ? " were never written" : " was never written");
}

std::vector<TableRow> FactsOf(const Finding& finding) {
  std::vector<TableRow> rows;
  if (!finding.shape.empty())
    rows.push_back(
        {"shape",
         Spelt(finding.shape) + (finding.inputs.empty() ? "" : ", " + finding.inputs + " inputs")});
  if (!finding.smallest_shape.empty())
    rows.push_back({"smallest failing shape", Spelt(finding.smallest_shape)});
  const Region& bad = finding.bad;
  for (const BadAxis& axis : bad.axes) {
    if (axis.ranges.empty() || (axis.name == "rank" && axis.size == 1)) continue;
    rows.push_back(
        {"bad " + axis.name,
         fmt::format("{} {}", FormatRanges(axis.ranges, kMostRangesInTable),
                     CountIndices(axis.ranges) == axis.size ? "(all)"
                                                            : fmt::format("(of {})", axis.size))});
  }
  if (bad.worst) {
    rows.push_back({"elements", fmt::format("{} of {}", bad.count, bad.compared)});
    rows.push_back({"worst", DescribeWorst(bad)});
  }
  if (!finding.rerun.empty()) rows.push_back({"rerun", finding.rerun});
  return rows;
}

}  // namespace heddle::compare
