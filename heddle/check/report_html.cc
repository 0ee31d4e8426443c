#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "heddle/check/report.h"
#include "heddle/check/wording.h"
#include "heddle/report/html.h"

namespace heddle {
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
  std::string html = fmt::format("<h2>{}</h2><p>Cause: <b>{}</b>. {}</p>{}",
                                 EscapeHtml(finding.summary), EscapeHtml(finding.cause),
                                 EscapeHtml(finding.detail), HtmlTable(check::FactsOf(finding)));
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

// On a logarithmic scale, which shows rounding and faults together.
std::string DepthChart(const std::vector<CheckReport::Depth>& depths) {
  constexpr double kLeft = 50, kWidth = 840, kTop = 10, kHeight = 260;
  double lowest = -1;
  for (const CheckReport::Depth& depth : depths) {
    if (depth.error > 0) lowest = std::clamp(std::floor(std::log10(depth.error)), -17.0, lowest);
  }
  const auto y = [&](double error) {
    return kTop + kHeight * (1 - std::clamp(std::log10(error), lowest, 1.0)) / (1 - lowest);
  };
  std::string svg;
  for (int power = static_cast<int>(lowest); power <= 1; ++power) {
    svg += fmt::format(
        R"(<path d="M{0} {1:.1f}h{2}" stroke="#fff"/><text x="4" y="{1:.1f}" dy="4" font-size="12">1e{3}</text>)",
        kLeft, y(std::pow(10.0, power)), kWidth, power);
  }
  std::string limits;
  for (size_t i = 0; i < depths.size(); ++i) {
    const CheckReport::Depth& depth = depths[i];
    const double x =
        kLeft + kWidth * (static_cast<double>(i) + 0.5) / static_cast<double>(depths.size());
    limits += fmt::format("{:.1f},{:.1f} ", x, y(depth.limit));
    svg += fmt::format(
        R"(<circle cx="{:.1f}" cy="{:.1f}" r="3" fill="{}"><title>{}: {:.2g}</title></circle>)", x,
        y(depth.error), depth.error > depth.limit ? "#b30000" : "#2b6cb0", EscapeHtml(depth.module),
        depth.error);
  }
  return fmt::format(
      R"(<div class="chart"><svg viewBox="0 0 900 280" role="img">{}<polyline points="{}" fill="none" stroke="#5a6575"/></svg></div>)"
      "<p>The relative error of each module's output, in order of execution. The line is what "
      "rounding may explain.</p>",
      svg, limits);
}

}  // namespace

std::string ToHtml(const CheckReport& report) {
  std::vector<TableRow> rows;
  for (const auto& [name, value] : report.subject) rows.push_back({name, value});
  for (const std::string& line : report.tried) rows.push_back({"tried", line});
  for (const std::string& line : report.not_tried) rows.push_back({"not tried", line});
  std::string body =
      fmt::format(R"(<h1>heddle {0}: <span class="{1}">{1}</span></h1>{2})", report.command,
                  report.passed() ? "pass" : "fail", HtmlTable(rows));
  if (!report.depths.empty()) body += DepthChart(report.depths);
  for (const Finding& finding : report.findings) body += Section(finding);
  return HtmlPage("heddle " + report.command, body);
}

}  // namespace heddle
