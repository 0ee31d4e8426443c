#include "heddle/fabric/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "heddle/core/statistics.h"
#include "heddle/core/text.h"
#include "heddle/fabric/logs/lines.h"
#include "heddle/fabric/names.h"
#include "heddle/fabric/topology.h"

namespace heddle::fabric {
namespace {

using Area = Picture::Area;
using Anchor = Picture::Anchor;

constexpr Colour kInk = 0x1c2430;
constexpr Colour kFaint = 0x5a6575;
constexpr Colour kBlame = 0xd0021b;
constexpr Colour kBlank = 0xe4e7eb;

// From pale yellow to dark green.
Colour Shade(double share) {
  constexpr Colour kStops[] = {0xfff3a0, 0xc5e384, 0x74c06e, 0x2b8f54, 0x0b5a38};
  const double place = std::clamp(share, 0.0, 0.999) * 4;
  return Blend(kStops[static_cast<int>(place)], kStops[static_cast<int>(place) + 1],
               place - std::floor(place));
}

std::string UnitOf(const Result& result) { return result.is_latency ? "ns" : "GB/s"; }

// The rows or the columns of a result.
struct Axis {
  Axis(const std::vector<std::string>& given, bool are_ranks, const Report& report)
      : labels(given), descriptions(given), blamed(given.size()) {
    const Topology topology(report.gpus);
    const std::vector<int>& gpus = report.diagnosis.gpus;
    const auto is_blamed = [&](std::string_view word) {
      return std::binary_search(gpus.begin(), gpus.end(), AsRank(word).value_or(-1));
    };
    for (size_t i = 0; i < given.size(); ++i) {
      if (const size_t arrow = given[i].find("->"); arrow != std::string::npos)
        blamed[i] = is_blamed(given[i].substr(0, arrow)) || is_blamed(given[i].substr(arrow + 2));
      for (const Finding& finding : report.diagnosis.findings) {
        if (finding.cause == causes::kRack && finding.racks == std::vector{given[i]})
          blamed[i] = true;
      }
      if (!are_ranks || i >= report.gpus.size()) continue;
      const Gpu& gpu = report.gpus[i];
      descriptions[i] = topology.Describe(GpuAt(static_cast<int>(i)));
      if (!gpu.host.empty())
        labels[i] = fmt::format("{}/{} ({})", Split(gpu.host, ".")[0].substr(0, 24), gpu.device, i);
      if (i > 0 && gpu.rack != report.gpus[i - 1].rack) boundaries.push_back(i);
      for (const Finding& finding : report.diagnosis.findings) {
        if (finding.cause != causes::kPair &&
            std::count(finding.gpus.begin(), finding.gpus.end(), i) > 0)
          blamed[i] = true;
      }
    }
  }

  size_t size() const { return labels.size(); }

  size_t Longest() const {
    size_t longest = 0;
    for (const std::string& label : labels)
      longest = std::max(longest, std::min<size_t>(label.size(), 40));
    return longest;
  }

  // Blamed ones first, and then as many as do not touch.
  std::vector<size_t> Shown(double room) const {
    std::vector<size_t> shown;
    const auto add = [&](size_t i) {
      const auto touches = [&](size_t other) {
        return std::abs(static_cast<double>(other) - static_cast<double>(i)) < room;
      };
      if (std::none_of(shown.begin(), shown.end(), touches)) shown.push_back(i);
    };
    for (size_t i = 0; i < size(); ++i) {
      if (blamed[i]) add(i);
    }
    const auto step = static_cast<size_t>(room <= 1 ? 1 : room <= 2 ? 2 : 4 * std::ceil(room / 4));
    for (size_t i = 0; i < size(); i += step) add(i);
    return shown;
  }

  std::vector<std::string> labels;
  std::vector<std::string> descriptions;
  std::vector<bool> blamed;
  std::vector<size_t> boundaries;
};

class ChartBuilder {
 public:
  ChartBuilder(const Report& report, const Result& result, const PlotOptions& options, double width)
      : report_(report),
        result_(result),
        options_(options),
        width_(width),
        statistics_(*result.statistics()),
        // The sizes are nvloom's, for its plot of 32 inches; here they scale with the plot.
        font_(options.legend_font_size * width / 1900),
        margin_(width / 40) {
    high_ = options.upper_limit.value_or(statistics_.max);
    // From 0, or from one very slow path, a lost link would hardly show.
    const double lowest =
        result.is_latency
            ? statistics_.min
            : std::max(statistics_.min, std::min(0.75 * high_, 0.9 * Quantile(result.cells, 0.1)));
    low_ = options.lower_limit.value_or(std::min(lowest, 0.88 * high_));
    picture_.width = width;
  }

  Chart Heatmap(bool with_findings) && {
    const auto are_ranks = [&](const std::vector<std::string>& labels) {
      return labels.size() > 1 && labels == Numbers(labels.size()) &&
             labels.size() <= report_.gpus.size();
    };
    const Axis rows(result_.rows, are_ranks(result_.rows), report_);
    const Axis columns(result_.columns, are_ranks(result_.columns), report_);
    double top = Heading();
    const double left = margin_ + TextWidth(rows.Longest() + 2, font_);
    const double cell_width =
        std::min((width_ - left - 2 * margin_) / static_cast<double>(columns.size()),
                 width_ / (columns.size() > 2 ? 6 : 3));
    const double cell_height = result_.is_pairs
                                   ? cell_width
                                   : std::min(3 * font_, width_ / static_cast<double>(rows.size()));
    const bool upright = TextWidth(columns.Longest() + 1, font_) > cell_width;
    top += upright ? TextWidth(columns.Longest() + 2, font_) : 2 * font_;
    const Area area{left, top, cell_width * static_cast<double>(columns.size()),
                    cell_height * static_cast<double>(rows.size())};

    Picture::Grid& grid = picture_.grid = {area, columns.size()};
    for (const double value : result_.cells)
      grid.colours.push_back(value > 0 ? Shade(Goodness(value)) : kBlank);
    LabelCells(area, cell_width, cell_height);
    for (const size_t row : rows.Shown(1.15 * font_ / cell_height))
      picture_.texts.push_back({rows.labels[row].substr(0, 40), left - font_,
                                top + (row + 0.5) * cell_height, font_,
                                rows.blamed[row] ? kBlame : kFaint, Anchor::kEnd});
    for (const size_t column : columns.Shown(upright ? 1.15 * font_ / cell_width : 1)) {
      if (columns.size() == 1 && columns.labels[0] == "0") break;
      picture_.texts.push_back({columns.labels[column].substr(0, 40),
                                left + (column + 0.5) * cell_width, top - font_, font_,
                                columns.blamed[column] ? kBlame : kFaint,
                                upright ? Anchor::kStart : Anchor::kMiddle, upright});
    }
    Mark(rows, [&](double begin, double end) {
      return Area{left, top + begin * cell_height, area.width, (end - begin) * cell_height};
    });
    Mark(columns, [&](double begin, double end) {
      return Area{left + begin * cell_width, top, (end - begin) * cell_width, area.height};
    });
    if (result_.is_pairs) MarkPaths(area, cell_width);
    Footer(left, top + area.height + 1.5 * font_, with_findings);
    return {std::move(picture_), area, rows.descriptions, columns.descriptions};
  }

  Picture Histogram() && {
    const double from = options_.histogram_from_min ? statistics_.min : 0;
    const double span = std::max(statistics_.max - from, 1e-9);
    std::vector<int64_t> counts(options_.histogram_bins);
    for (const double value : result_.cells) {
      if (value > 0)
        ++counts[std::min<size_t>(counts.size() - 1, static_cast<size_t>((value - from) / span *
                                                                         options_.histogram_bins))];
    }
    const double floor = Heading() + 2 * font_ + width_ / 3;
    const double bar = (width_ - 4 * margin_) / options_.histogram_bins;
    const auto most = static_cast<double>(*std::max_element(counts.begin(), counts.end()));
    for (int bin = 0; bin < options_.histogram_bins; ++bin) {
      const double height =
          counts[bin] == 0 ? 0
                           : std::max(2.0, width_ / 3 * static_cast<double>(counts[bin]) / most);
      picture_.boxes.push_back(
          {{2 * margin_ + bin * bar, floor - height, 0.92 * bar, height}, Shade(0.75)});
      if (counts[bin] > 0)
        picture_.texts.push_back({std::to_string(counts[bin]), 2 * margin_ + (bin + 0.46) * bar,
                                  floor - height - font_, std::min(font_, bar / 4), kFaint,
                                  Anchor::kMiddle});
    }
    picture_.boxes.push_back({{2 * margin_, floor, width_ - 4 * margin_, 1}, kInk});
    for (int tick = 0; tick <= 4; ++tick)
      picture_.texts.push_back({fmt::format("{:.1f}", from + span * tick / 4),
                                2 * margin_ + (width_ - 4 * margin_) * tick / 4, floor + font_,
                                font_, kFaint, Anchor::kMiddle});
    picture_.texts.push_back(
        {UnitOf(result_), width_ / 2, floor + 2.6 * font_, font_, kFaint, Anchor::kMiddle});
    picture_.height = floor + 3 * font_ + margin_;
    return std::move(picture_);
  }

 private:
  double Goodness(double value) const {
    const double share = (value - low_) / std::max(high_ - low_, 1e-9);
    return result_.is_latency ? 1 - share : share;
  }

  // Writes `text` across the page, wrapped, and returns where the next line goes.
  double Write(const std::string& text, double y, double size, Colour colour) {
    const auto room =
        static_cast<size_t>(std::max(8.0, (width_ - 2 * margin_) / TextWidth(1, size)));
    for (std::string_view rest = text; !rest.empty(); y += 1.4 * size) {
      const size_t length =
          rest.size() <= room ? rest.size() : std::min(room, rest.rfind(' ', room));
      picture_.texts.push_back(
          {std::string(rest.substr(0, length)), margin_, y + size / 2, size, colour});
      rest = Trim(rest.substr(std::max<size_t>(length, 1)));
    }
    return y;
  }

  double Heading() {
    const std::string title =
        result_.name + (result_.repeat ? fmt::format(", run {}", *result_.repeat) : "");
    double y = Write(title, margin_, options_.title_font_size * width_ / 1600, kInk);
    if (!report_.caveat().empty()) y = Write(Capitalised(report_.caveat()), y, font_, kBlame);
    if (result_.is_pairs)
      y = Write(result_.both_ways ? "Both directions added" : "From the column's GPU to the row's",
                y, font_, kFaint);
    return y;
  }

  void LabelCells(const Area& area, double cell_width, double cell_height) {
    const int decimals = statistics_.max < 100 ? 2 : cell_width > 5 * font_ ? 1 : 0;
    const size_t digits = fmt::format("{:.{}f}", statistics_.max, decimals).size();
    const double size =
        std::min({1.3 * font_, 0.8 * cell_height, 0.88 * cell_width / TextWidth(digits, 1)}) *
        options_.data_font_scale;
    if (!options_.data_labels || size < 7) return;
    for (size_t row = 0; row < result_.rows.size(); ++row) {
      for (size_t column = 0; column < result_.columns.size(); ++column) {
        const double value = result_.cell(row, column);
        if (value > 0)
          picture_.texts.push_back({fmt::format("{:.{}f}", value, decimals),
                                    area.x + (column + 0.5) * cell_width,
                                    area.y + (row + 0.5) * cell_height, size,
                                    Goodness(value) > 0.6 ? 0xffffff : kInk, Anchor::kMiddle});
      }
    }
  }

  // Thin cells get room inside the frame, so that their own colour still shows.
  void Outline(Area area) {
    const double line = std::max(1.0, width_ / 700);
    const double gap = std::min(area.width, area.height) < 5 * line ? 3 * line : 0;
    area = {area.x - gap, area.y - gap, area.width + 2 * gap, area.height + 2 * gap};
    for (const Area& side : {Area{area.x, area.y, area.width, line},
                             {area.x, area.y + area.height - line, area.width, line},
                             {area.x, area.y, line, area.height},
                             {area.x + area.width - line, area.y, line, area.height}})
      picture_.boxes.push_back({side, kBlame});
  }

  void MarkPaths(const Area& area, double cell) {
    const Topology topology(report_.gpus);
    for (const Finding& finding : report_.diagnosis.findings) {
      std::vector<std::vector<int>> ends;
      if (finding.cause == causes::kPair && finding.gpus.size() == 2)
        ends = {{finding.gpus[0]}, {finding.gpus[1]}};
      for (const std::vector<int>& rack : topology.racks) {
        if (finding.cause == causes::kRackPair &&
            std::count(finding.racks.begin(), finding.racks.end(), topology.RackName(rack[0])) > 0)
          ends.push_back(rack);
      }
      for (size_t way = 0; way < 2 && ends.size() == 2; ++way) {
        const auto length = [&](const std::vector<int>& ranks) {
          return (ranks.back() - ranks[0] + 1) * cell;
        };
        Outline({area.x + ends[way][0] * cell, area.y + ends[1 - way][0] * cell, length(ends[way]),
                 length(ends[1 - way])});
      }
    }
  }

  // `band(begin, end)` is where those rows or columns lie.
  template <typename Band>
  void Mark(const Axis& axis, const Band& band) {
    const double line = std::max(1.0, width_ / 900);
    for (const size_t boundary : axis.boundaries) {
      const Area edge = band(boundary, boundary);
      picture_.boxes.push_back(
          {{edge.x - line / 2, edge.y - line / 2, edge.width + line, edge.height + line}, kInk});
    }
    for (size_t begin = 0, end = 0; begin < axis.size(); begin = end) {
      while (end < axis.size() && axis.blamed[end] == axis.blamed[begin]) ++end;
      if (axis.blamed[begin]) Outline(band(begin, end));
    }
  }

  void Footer(double left, double y, bool with_findings) {
    constexpr int kSteps = 64;
    const double length = std::min(width_ / 2, width_ - left - 2 * margin_);
    for (int step = 0; step < kSteps; ++step)
      picture_.boxes.push_back({{left + length * step / kSteps, y, length / kSteps + 1, font_},
                                Shade(Goodness(low_ + (high_ - low_) * step / (kSteps - 1)))});
    picture_.texts.push_back(
        {fmt::format("{:.1f}{}", low_, low_ > statistics_.min ? " or less" : ""), left,
         y + 1.9 * font_, font_, kFaint});
    picture_.texts.push_back({fmt::format("{:.1f} {}", high_, UnitOf(result_)), left + length,
                              y + 1.9 * font_, font_, kFaint, Anchor::kEnd});
    y = Write(fmt::format("Min {:.2f}   Avg {:.2f}   Med {:.2f}   Max {:.2f} {}", statistics_.min,
                          statistics_.mean, statistics_.median, statistics_.max, UnitOf(result_)),
              y + 3.4 * font_, font_, kInk);
    const std::vector<Finding>& findings = report_.diagnosis.findings;
    for (size_t i = 0; with_findings && i < std::min<size_t>(findings.size(), 4); ++i)
      y = Write(ReplaceAll(findings[i].detail.substr(0, 300), "\n", " "), y, font_, kBlame);
    picture_.height = y + margin_;
  }

  const Report& report_;
  const Result& result_;
  const PlotOptions& options_;
  double width_;
  Statistics statistics_;
  double font_;
  double margin_;
  double low_;
  double high_;
  Picture picture_;
};

double WidthOf(const Result& result, const PlotOptions& options) {
  if (options.size) return 100 * *options.size;
  return std::max(result.rows.size(), result.columns.size()) <= 32 ? 1200 : 2400;
}

}  // namespace

bool HasChart(const Result& result) { return result.csv.empty() && result.statistics(); }

Chart DrawChart(const Report& report, const Result& result, const PlotOptions& options,
                bool with_findings) {
  return ChartBuilder(report, result, options, WidthOf(result, options)).Heatmap(with_findings);
}

Picture DrawHistogram(const Report& report, const Result& result, const PlotOptions& options) {
  return ChartBuilder(report, result, options, WidthOf(result, options)).Histogram();
}

}  // namespace heddle::fabric
