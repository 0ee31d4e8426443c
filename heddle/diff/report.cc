#include "heddle/diff/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "heddle/compare/report_html.h"
#include "heddle/compare/report_json.h"
#include "heddle/report/html.h"

namespace heddle {
namespace {

// On a logarithmic scale, which shows rounding and faults together.
std::string DepthChart(const std::vector<DiffReport::Depth>& depths) {
  constexpr double kLeft = 50, kWidth = 840, kTop = 10, kHeight = 260;
  double lowest = -1;
  for (const DiffReport::Depth& depth : depths) {
    if (depth.error > 0) lowest = std::clamp(std::floor(std::log10(depth.error)), -17.0, lowest);
  }
  const auto y = [&](double error) {
    return kTop + kHeight * (1 - std::clamp(std::log10(error), lowest, 1.0)) / (1 - lowest);
  };
  std::string svg;
  for (int power = static_cast<int>(lowest); power <= 1; ++power) {
    svg += fmt::format(
        R"(<path d="M{0} {1:.1f}h{2}" stroke="#dde5ee"/><text x="4" y="{1:.1f}" dy="4" font-size="12">1e{3}</text>)",
        kLeft, y(std::pow(10.0, power)), kWidth, power);
  }
  std::string limits;
  for (size_t i = 0; i < depths.size(); ++i) {
    const DiffReport::Depth& depth = depths[i];
    const double x =
        kLeft + kWidth * (static_cast<double>(i) + 0.5) / static_cast<double>(depths.size());
    limits += fmt::format("{:.1f},{:.1f} ", x, y(depth.limit));
    svg += fmt::format(
        R"(<circle cx="{:.1f}" cy="{:.1f}" r="3" fill="{}"><title>{}: {:.2g}</title></circle>)", x,
        y(depth.error), depth.error > depth.limit ? "#b30000" : "#2b6cb0", EscapeHtml(depth.module),
        depth.error);
  }
  return fmt::format(
      R"(<h2>Error against depth</h2><div class="chart"><svg viewBox="0 0 900 300" role="img">{}<text x="470" y="292" font-size="12" text-anchor="middle">modules, in order of execution</text><polyline points="{}" fill="none" stroke="#5a6575"/></svg></div>)"
      "<p>The relative error of each module's output. The line is what "
      "rounding may explain.</p>",
      svg, limits);
}

}  // namespace

std::string ToJson(const DiffReport& report) {
  Json json = compare::ReportAsJson("diff", report);
  for (const DiffReport::Depth& depth : report.depths) {
    json["modules"].push_back(
        {{"module", depth.module}, {"error", JsonNumber(depth.error)}, {"limit", depth.limit}});
  }
  const auto figures = [](const DiffReport::StepFigures& step) {
    return Json{{"loss", JsonNumber(step.loss)},
                {"gradient_norm", JsonNumber(step.gradient_norm)},
                {"learning_rate", JsonNumber(step.learning_rate)}};
  };
  for (const auto& [actual, expected] : report.steps)
    json["steps"].push_back({{"actual", figures(actual)}, {"expected", figures(expected)}});
  return DumpJson(json);
}

std::string ToHtml(const DiffReport& report) {
  return compare::ReportAsHtml("diff", report,
                               report.depths.empty() ? "" : DepthChart(report.depths));
}

}  // namespace heddle
