#include <fmt/format.h>

#include "heddle/compare/describe.h"
#include "heddle/compare/report.h"
#include "heddle/core/text.h"
#include "heddle/report/heatmap_text.h"
#include "heddle/report/table.h"

namespace heddle {
namespace {

constexpr std::string_view kIndent = "      ";
// In tolerances. An error beyond this is drawn with a heavier mark.
constexpr float kGrossError = 100;

std::string Indented(std::string_view text) {
  if (text.ends_with('\n')) text.remove_suffix(1);
  return fmt::format("{}{}\n", kIndent, ReplaceAll(text, "\n", fmt::format("\n{}", kIndent)));
}

std::string DrawErrors(const Heatmap& map, const Style& style) {
  using Tone = HeatLevel::Tone;
  return DrawHeatmap(map,
                     {{1, '.', "right", Tone::kQuiet},
                      {kGrossError, '+', "wrong", Tone::kWarning},
                      {Region::kNotFinite / 2, '#', "over 100 x the tolerance", Tone::kBad},
                      {Region::kNotFinite, '!', "NaN or Inf", Tone::kBad},
                      {Region::kUnwritten, '?', "never written", Tone::kBad}},
                     style);
}

std::string Describe(const Finding& finding, const Style& style) {
  std::string text = fmt::format("{}  {}\n", style.Bad("FAIL"), OneLine(finding.summary));
  // Only what a kernel has printed spans lines; elsewhere a newline comes from a name.
  const bool has_names = !finding.tensor.empty() || !finding.module.empty();
  const std::string detail = has_names ? OneLine(finding.detail) : Printable(finding.detail);
  text += Indented(fmt::format("cause: {}. {}", style.Bold(Name(finding.cause)), detail));
  const std::vector<TableRow> rows = compare::FactsOf(finding);
  if (!rows.empty()) text += "\n" + Indented(FormatTable(rows));
  if (!finding.bad.map.empty()) text += "\n" + Indented(DrawErrors(finding.bad.map, style));
  return text + "\n";
}

}  // namespace

std::string ToText(const ComparisonReport& report, const Style& style) {
  std::vector<std::string> subject;
  for (const auto& [name, value] : report.subject)
    subject.push_back(fmt::format("{} {}", name, OneLine(value)));
  std::string text = style.Faint(Join(subject, ", ")) + "\n\n";
  for (const Finding& finding : report.findings) text += Describe(finding, style);
  if (report.passed()) {
    text += fmt::format("{}  no fault found; the largest error was {:.2g} of its tolerance\n\n",
                        style.Good("PASS"), report.closest_call);
  }
  std::vector<TableRow> coverage;
  for (const std::string& line : report.tried)
    coverage.push_back({&line == report.tried.data() ? "tried" : "", line});
  for (const std::string& line : report.not_tried)
    coverage.push_back({&line == report.not_tried.data() ? "not tried" : "", line});
  return text + FormatTable(coverage);
}

}  // namespace heddle
