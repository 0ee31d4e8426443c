#include "heddle/check/report.h"

#include <fmt/core.h>

#include "heddle/core/text.h"
#include "heddle/report/table.h"

namespace heddle {
namespace {

constexpr std::string_view kIndent = "      ";

std::string Indented(std::string_view text) {
  if (text.ends_with('\n')) text.remove_suffix(1);
  return fmt::format("{}{}\n", kIndent, ReplaceAll(text, "\n", fmt::format("\n{}", kIndent)));
}

std::string DescribeWorst(const Region& region) {
  const BadElement& worst = *region.worst;
  std::vector<std::string> place;
  if (region.axes[0].size > 1) place.push_back(fmt::format("rank {}", worst.rank));
  for (size_t i = 0; i < worst.index.size(); ++i)
    place.push_back(fmt::format("{} {}", region.axes[i + 1].name, worst.index[i]));
  return fmt::format("{}{}got {:.7g}, expected {:.7g} (tolerance {:.2g})", Join(place, ", "),
                     place.empty() ? "" : ": ", worst.actual, worst.expected, worst.tolerance);
}

std::string DrawErrors(const Heatmap& map, const Style& style) {
  using Tone = HeatLevel::Tone;
  return DrawHeatmap(map,
                     {{1, '.', "right", Tone::kQuiet},
                      {100, '+', "wrong", Tone::kWarning},
                      {Region::kNotFinite / 2, '#', "over 100 x the tolerance", Tone::kBad},
                      {Region::kNotFinite, '!', "NaN or Inf", Tone::kBad},
                      {Region::kUnwritten, '?', "never written", Tone::kBad}},
                     style);
}

std::string Describe(const Finding& finding, const Style& style) {
  std::string text = fmt::format("{}  {}\n", style.Bad("FAIL"), Printable(finding.summary));
  text +=
      Indented(fmt::format("cause: {}. {}", style.Bold(finding.cause), Printable(finding.detail)));
  std::vector<TableRow> rows;
  std::vector<std::string> sizes;
  for (const auto& [name, size] : finding.shape) sizes.push_back(fmt::format("{}={}", name, size));
  if (!sizes.empty())
    rows.push_back(
        {"shape",
         Join(sizes, " ") + (finding.inputs.empty() ? "" : ", " + finding.inputs + " inputs")});
  const Region& bad = finding.bad;
  for (const BadAxis& axis : bad.axes) {
    if (axis.ranges.empty() || (axis.name == "rank" && axis.size == 1)) continue;
    rows.push_back({"bad " + axis.name, fmt::format("{} {}", FormatRanges(axis.ranges, 12),
                                                    CountIndices(axis.ranges) == axis.size
                                                        ? "(all)"
                                                        : fmt::format("(of {})", axis.size))});
  }
  if (bad.worst) {
    rows.push_back({"elements", fmt::format("{} of {}", bad.count, bad.compared)});
    rows.push_back({"worst", DescribeWorst(bad)});
  }
  if (!finding.rerun.empty()) rows.push_back({"rerun", Printable(finding.rerun)});
  if (!rows.empty()) text += "\n" + Indented(FormatTable(rows));
  if (!bad.map.empty()) text += "\n" + Indented(DrawErrors(bad.map, style));
  return text + "\n";
}

}  // namespace

Ranges Region::Along(std::string_view axis) const {
  for (const BadAxis& candidate : axes) {
    if (candidate.name == axis) return candidate.ranges;
  }
  return {};
}

std::string ToText(const CheckReport& report, const Style& style) {
  std::vector<std::string> subject;
  for (const auto& [name, value] : report.subject)
    subject.push_back(fmt::format("{} {}", name, Printable(value)));
  std::string text = style.Faint(Join(subject, ", ")) + "\n\n";
  for (const Finding& finding : report.findings) text += Describe(finding, style);
  if (report.passed()) {
    text += fmt::format("{}  no fault found; the largest error was {:.2g} of its tolerance\n\n",
                        style.Good("PASS"), report.closest_call);
  }
  std::vector<TableRow> coverage;
  for (const std::string& line : report.tried)
    coverage.push_back({&line == report.tried.data() ? "tried" : "", Printable(line)});
  for (const std::string& line : report.not_tried)
    coverage.push_back({&line == report.not_tried.data() ? "not tried" : "", Printable(line)});
  return text + FormatTable(coverage);
}

}  // namespace heddle
