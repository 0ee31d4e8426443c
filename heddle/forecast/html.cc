#include "heddle/report/html.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "heddle/core/sizes.h"
#include "heddle/forecast/forecast.h"

namespace heddle::forecast {
namespace {

using Column = std::array<int64_t, kUses.size()>;

constexpr size_t kMostColumns = 450;
constexpr size_t kMostPlaces = 8;
constexpr double kLeft = 70, kTop = 30, kWidth = 900, kHeight = 320;
// Okabe and Ito's, which people with colour blindness can tell apart. In the order of kUses.
constexpr std::array<Colour, kUses.size()> kColours = {0x0072b2, 0x56b4e9, 0x999999, 0x009e73,
                                                       0xcc79a7, 0xe69f00, 0xd55e00};

int64_t Total(const Column& column) { return std::reduce(column.begin(), column.end()); }

// Each column is the fullest of its moments, so the peak shows.
std::vector<Column> Columns(const MemoryCurve& curve) {
  std::vector<Column> columns(std::min(curve.bytes.size(), kMostColumns));
  for (size_t moment = 0; moment < curve.bytes.size(); ++moment) {
    Column& column = columns[moment * columns.size() / curve.bytes.size()];
    if (Total(curve.bytes[moment]) > Total(column)) column = curve.bytes[moment];
  }
  return columns;
}

class Chart {
 public:
  explicit Chart(const Forecast& forecast)
      : forecast_(forecast),
        curve_(CurveOfStep(forecast.fullest_rank(), forecast.peak.phase.step)),
        usable_(forecast.cluster.memory - forecast.cluster.overhead()) {
    const int64_t peak = forecast.fullest_rank().peak_allocated;
    // The limit is left out if it would flatten the curve.
    top_ = 1.05 * static_cast<double>(usable_ < 3 * peak ? std::max(usable_, peak) : peak);
  }

  std::string Markup() const {
    std::string key;
    for (size_t use = 0; use < kUses.size(); ++use)
      key += HtmlKey(kColours[use], DescribeUse(kUses[use]));
    return fmt::format(
        R"(<div class="chart"><svg viewBox="0 0 {} {}" font-size="13" role="img">{}{}{}</svg></div><p>{}</p>)",
        kLeft + kWidth + 10, kTop + kHeight + 30, Areas(), Scale(), Phases(), key);
  }

 private:
  double Y(int64_t bytes) const { return kTop + kHeight * (1 - static_cast<double>(bytes) / top_); }

  std::string Areas() const {
    const std::vector<Column> columns = Columns(curve_);
    const double width = kWidth / static_cast<double>(columns.size());
    std::string svg;
    double x = kLeft;
    for (const Column& column : columns) {
      std::string bars, tip = FormatBytes(Total(column)) + " in all";
      int64_t below = 0;
      for (size_t use = 0; use < kUses.size(); ++use) {
        if (column[use] == 0) continue;
        bars += fmt::format(
            R"(<rect x="{:.2f}" y="{:.1f}" width="{:.2f}" height="{:.1f}" fill="#{:06x}"/>)", x,
            Y(below + column[use]), width, Y(below) - Y(below + column[use]), kColours[use]);
        tip += fmt::format("\n{} {}", FormatBytes(column[use]), DescribeUse(kUses[use]));
        below += column[use];
      }
      svg += fmt::format(R"(<g shape-rendering="crispEdges"><title>{}</title>{}</g>)", tip, bars);
      x += width;
    }
    return svg;
  }

  std::string Scale() const {
    std::string svg;
    const auto tick =
        static_cast<int64_t>(std::exp2(std::ceil(std::log2(std::max(top_ / 8, 1.0)))));
    for (int64_t bytes = 0; Y(bytes) >= kTop; bytes += tick)
      svg += fmt::format(R"(<text x="{}" y="{:.1f}" text-anchor="end">{}</text>)", kLeft - 6,
                         Y(bytes) + 4, FormatBytes(bytes));
    if (Y(usable_) >= kTop) {
      svg += fmt::format(
          R"(<path d="M{0} {1:.1f}h{2}" stroke="#b3261e" stroke-dasharray="6 4"/><text x="{3}" y="{4:.1f}" fill="#b3261e" text-anchor="end">{5} left for PyTorch</text>)",
          kLeft, Y(usable_), kWidth, kLeft + kWidth, Y(usable_) - 5, FormatBytes(usable_));
    }
    return svg +
           fmt::format(
               R"(<text x="{}" y="{}" text-anchor="middle">allocations and releases, in order</text>)",
               kLeft + kWidth / 2, kTop + kHeight + 22);
  }

  std::string Phases() const {
    constexpr double kRoomForAName = 65;
    std::string svg;
    double free_from = 0;
    for (const Phase& phase : forecast_.fullest_rank().phases) {
      if (phase.step != forecast_.peak.phase.step) continue;
      const double x = kLeft + kWidth * static_cast<double>(phase.start - curve_.first) /
                                   static_cast<double>(curve_.bytes.size());
      if (x < free_from) continue;
      free_from = x + kRoomForAName;
      svg += fmt::format(
          R"(<path d="M{0:.1f} 4V{1}" stroke="#5a6575" stroke-width=".5"/><text x="{2:.1f}" y="16">{3}</text>)",
          x, kTop + kHeight, std::min(x + 4, kLeft + kWidth - 40), EscapeHtml(phase.name));
    }
    return svg;
  }

  const Forecast& forecast_;
  MemoryCurve curve_;
  int64_t usable_;
  double top_ = 0;
};

std::string PlacesTable(const Peak& peak) {
  std::vector<TableRow> rows;
  for (const MemoryUse& use : peak.uses) {
    for (size_t i = 0; i < std::min(use.places.size(), kMostPlaces); ++i) {
      const MemoryUse::Place& place = use.places[i];
      rows.push_back({i == 0 ? std::string(DescribeUse(use.use)) : "", FormatBytes(place.bytes),
                      place.site, place.module});
    }
  }
  return HtmlTable(rows);
}

}  // namespace

std::string ToHtml(const Report& report) {
  const Forecast& last = report.forecasts.back();
  std::string body = fmt::format("<p>{}</p><pre>{}</pre>\n", EscapeHtml(report.script),
                                 EscapeHtml(ToText(report)));
  if (!last.untested) {
    const int step = last.peak.phase.step;
    body += fmt::format(
        "<h2>Memory of rank {} {} ({})</h2>{}\n<h2>The largest users at the peak</h2>{}",
        last.fullest_rank().rank,
        step == 0 ? "before the first step" : fmt::format("over step {}", step),
        last.is_measured ? "measured" : "modelled", Chart(last).Markup(), PlacesTable(last.peak));
  }
  using enum PageHeading::Outcome;
  if (last.untested) return HtmlPage({"forecast", "cannot tell", kUntested}, body);
  return HtmlPage({"forecast", last.fits ? "fits" : "does not fit", last.fits ? kFine : kFault},
                  body);
}

}  // namespace heddle::forecast
