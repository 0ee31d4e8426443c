#include "heddle/compare/report_html.h"

#include <fmt/format.h>

#include "heddle/compare/describe.h"
#include "heddle/report/html.h"

namespace heddle::compare {
namespace {

struct Level {
  float most;
  const char* colour;
  const char* meaning;
};
constexpr Level kLevels[] = {{10, "#fdd49e", "up to 10 x the tolerance"},
                             {1e3, "#fc8d59", "up to 1,000 x"},
                             {Region::kNotFinite / 2, "#b30000", "over 1,000 x"},
                             {Region::kNotFinite, "#54278f", "NaN or Inf"},
                             {Region::kUnwritten, "#252525", "never written"}};

CellLook LookOf(float ratio) {
  for (const Level& level : kLevels) {
    if (ratio > 1 && ratio <= level.most) return {level.colour, level.meaning};
  }
  return {};
}

std::string Section(const Finding& finding) {
  std::string html =
      fmt::format("<h2>{}</h2><p>Cause: <b>{}</b>. {}</p>{}", EscapeHtml(finding.summary),
                  Name(finding.cause), EscapeHtml(finding.detail), HtmlTable(FactsOf(finding)));
  const Region& bad = finding.bad;
  if (bad.map.empty()) return html;
  const std::string axes =
      fmt::format("Down: {} 0..{}. Across: {} 0..{}.", bad.map.rows().name, bad.map.rows().size - 1,
                  bad.map.columns().name, bad.map.columns().size - 1);
  html += "<div class=\"wide\">" + HtmlHeatmap(bad.map, "The worst of all. " + axes, LookOf) +
          "</div><p>";
  for (const Level& level : kLevels)
    html += fmt::format(R"(<span class="key" style="background:{}"></span>{})", level.colour,
                        level.meaning);
  html += bad.panels.size() == Region::kMostPanels
              ? fmt::format("</p><p>The first {} that have bad elements:</p>", Region::kMostPanels)
              : "</p>";
  for (const auto& [place, panel] : bad.panels) {
    if (place.second < 0 && bad.axes[0].size == 1) break;
    html += HtmlHeatmap(panel,
                        fmt::format("rank {}", place.first) +
                            (place.second < 0 ? "" : fmt::format(", head {}", place.second)),
                        LookOf);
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
  std::string body = fmt::format(R"(<h1>heddle {0}: <span class="{1}">{1}</span></h1>{2})", command,
                                 report.passed() ? "pass" : "fail", HtmlTable(rows));
  body += chart;
  for (const Finding& finding : report.findings) body += Section(finding);
  return HtmlPage(fmt::format("heddle {}", command), body);
}

}  // namespace heddle::compare
