#include "heddle/compare/report_html.h"

#include <fmt/format.h>

#include "heddle/compare/describe.h"
#include "heddle/report/heatmap_picture.h"
#include "heddle/report/html.h"

namespace heddle::compare {
namespace {

struct Level {
  float most;
  Colour colour;
  const char* meaning;
};
constexpr Level kLevels[] = {{1, 0xe9eef3, "right"},
                             {10, 0xfdd49e, "up to 10 x the tolerance"},
                             {1e3, 0xfc8d59, "up to 1,000 x"},
                             {Region::kNotFinite / 2, 0xb30000, "over 1,000 x"},
                             {Region::kNotFinite, 0x54278f, "NaN or Inf"},
                             {Region::kUnwritten, 0x252525, "never written"}};

const Level& LevelOf(float ratio) {
  const Level* level = kLevels;
  while (level + 1 < std::end(kLevels) && ratio > level->most) ++level;
  return *level;
}

std::string Figure(const Heatmap& map, std::string_view caption, double width, double height) {
  const Picture picture =
      PaintHeatmap(map, width, height, [](float ratio) { return LevelOf(ratio).colour; });
  HoverValues hover = HoverValuesOf(map, picture);
  hover.unit = "x the tolerance";
  hover.not_positive = LevelOf(0).meaning;
  for (const float value : {Region::kNotFinite, Region::kUnwritten})
    hover.words.emplace_back(value, LevelOf(value).meaning);
  return fmt::format("<figure><figcaption>{}</figcaption>{}</figure>\n", caption,
                     HtmlChart(picture, hover));
}

std::string Section(const Finding& finding) {
  std::string html =
      fmt::format("<h2>{}</h2><p>Cause: <b>{}</b>. {}</p>{}", EscapeHtml(finding.summary),
                  Name(finding.cause), EscapeHtml(finding.detail), HtmlTable(FactsOf(finding)));
  const Region& bad = finding.bad;
  if (bad.map.empty()) return html;
  html += Figure(bad.map, "The largest error at each place, over all other axes", 640, 240) + "<p>";
  for (const Level& level : kLevels) html += HtmlKey(level.colour, level.meaning);
  html += bad.panels.size() == Region::kMostPanels
              ? fmt::format("</p><p>The first {} that have bad elements:</p>", Region::kMostPanels)
              : "</p>";
  for (const auto& [place, panel] : bad.panels) {
    const auto [rank, head] = place;
    if (head < 0 && bad.axes[0].size == 1) break;
    html += Figure(panel,
                   fmt::format("rank {}{}", rank, head < 0 ? "" : fmt::format(", head {}", head)),
                   190, 120);
  }
  return html;
}

}  // namespace

std::string ReportAsHtml(std::string_view command, const ComparisonReport& report,
                         std::string_view chart) {
  std::vector<TableRow> rows;
  for (const auto& [name, value] : report.subject) rows.push_back({name, value});
  for (const std::string& line : report.tried) rows.push_back({"tried", line});
  for (const std::string& line : report.not_tried) rows.push_back({"not tried", line});
  std::string body;
  for (const Finding& finding : report.findings) body += Section(finding);
  body += fmt::format("{}<h2>What was compared</h2>{}", chart, HtmlTable(rows));
  using enum PageHeading::Outcome;
  return HtmlPage(
      {std::string(command), report.passed() ? "pass" : "fail", report.passed() ? kFine : kFault},
      body);
}

}  // namespace heddle::compare
