#include "heddle/check/timing/views.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "heddle/core/text.h"
#include "heddle/report/html.h"

namespace heddle::check {
namespace {

// With three digits, in the largest of the units that leaves at least 1. Each is 1,000 times the
// one before it.
std::string InUnits(double value, const std::vector<std::string>& units) {
  constexpr double kRoundsToNextUnit = 999.5;
  size_t unit = 0;
  for (; value >= kRoundsToNextUnit && unit + 1 < units.size(); ++unit) value /= 1000;
  return fmt::format("{:.{}f} {}", value, value < 9.995 ? 2 : value < 99.95 ? 1 : 0, units[unit]);
}

std::string ShapeOf(const Timing& timing) {
  std::vector<std::string> sizes;
  for (const auto& [name, value] : timing.shape) sizes.push_back(fmt::format("{}={}", name, value));
  return Join(sizes, " ");
}

std::string PassOf(bool with_backward) { return with_backward ? "with backward" : "forward"; }
std::string BoundOf(const Timing& timing) {
  return timing.is_bound_by_arithmetic ? "arithmetic" : "memory";
}

int64_t SizeIn(const Timing& timing, const std::string& size) {
  return std::ranges::find(timing.shape, size, &NamedSizes::value_type::first)->second;
}

std::vector<TableRow> TableOf(const Speed& speed, bool with_varied) {
  std::vector<TableRow> rows{{"shape", "pass", "time", "noise", "baseline", "limit", "share"}};
  for (const Timing& timing : speed.timing) {
    if (!timing.varied.empty() && !with_varied) continue;
    rows.push_back(
        {ShapeOf(timing), PassOf(timing.with_backward), FormatSeconds(timing.seconds),
         fmt::format("{:.1f}%", 100 * timing.noise),
         timing.baseline_seconds
             ? fmt::format("{}, {}", FormatSeconds(*timing.baseline_seconds), timing.baseline)
             : "none",
         fmt::format("{}, {}", FormatSeconds(timing.limit_seconds), BoundOf(timing)),
         fmt::format("{:.{}f}%", 100 * timing.limit_seconds / timing.seconds,
                     timing.limit_seconds < timing.seconds / 10 ? 1 : 0)});
  }
  return rows;
}

std::vector<TableRow> RemarksOf(const Speed& speed) {
  constexpr double kHighNoise = 0.03;
  std::vector<TableRow> rows;
  if (!speed.fastest.empty())
    rows.push_back({"fastest", Join(speed.fastest, " ") + ", of the settings that are right"});
  for (const Cliff& cliff : speed.cliffs) {
    rows.push_back(
        {"cliff", fmt::format("{0}={1} runs at {2:.0f}% of the rate at {0}={3}{4}", cliff.size,
                              cliff.value, 100 * cliff.share, cliff.neighbour,
                              cliff.with_backward ? ", with the backward pass" : "")});
  }
  double noise = 0;
  int64_t varied = 0;
  for (const Timing& timing : speed.timing) {
    varied += timing.varied.empty() ? 0 : 1;
    if (!timing.varied.empty()) continue;
    noise = std::max(noise, timing.noise);
    if (timing.is_suspect) {
      rows.push_back(
          {"suspect",
           fmt::format(
               "the time at {} beats the limit, so the kernel does less {} than heddle has counted",
               ShapeOf(timing),
               timing.is_bound_by_arithmetic ? "arithmetic" : "reading and writing")});
    }
  }
  if (speed.cliffs.empty() && varied > 0)
    rows.push_back({"cliffs", fmt::format("none among {}", Count(varied, "nearby shape"))});
  if (noise > kHighNoise) {
    rows.push_back(
        {"noise",
         fmt::format(
             "half of the calls are over {:.0f}% off the median, so a smaller gain shows nothing",
             100 * noise)});
  }
  rows.push_back({"limits", Join(speed.rates, "; ")});
  return rows;
}

// The rate at each value of one size, as bars, with a line across each for the baseline's.
std::string ChartOf(const Speed& speed, const Timing& main, const std::string& size) {
  constexpr double kLeft = 20, kWidth = 860, kTop = 25, kHeight = 190;
  std::vector<Timing> series{main};
  std::ranges::copy_if(speed.timing, std::back_inserter(series), [&](const Timing& one) {
    return one.varied == size && one.with_backward == main.with_backward;
  });
  if (series.size() == 1) return {};
  std::ranges::sort(series, {}, [&](const Timing& one) { return SizeIn(one, size); });
  const auto work = [&](const Timing& one) {
    return main.is_bound_by_arithmetic ? one.operations : one.bytes;
  };
  double top = 0;
  for (const Timing& one : series)
    top = std::max(top, work(one) / std::min(one.seconds, one.baseline_seconds.value_or(HUGE_VAL)));
  const auto y = [&](double rate) { return kTop + kHeight * (1 - rate / top); };
  const double pitch = kWidth / static_cast<double>(series.size());
  std::string svg;
  double x = kLeft;
  for (const Timing& one : series) {
    const double rate = work(one) / one.seconds;
    const bool is_cliff = std::ranges::any_of(speed.cliffs, [&](const Cliff& cliff) {
      return cliff.size == size && cliff.value == SizeIn(one, size) &&
             cliff.with_backward == main.with_backward;
    });
    svg += fmt::format(R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}" fill="{}"/>)",
                       x + 0.15 * pitch, y(rate), 0.7 * pitch, y(0) - y(rate),
                       is_cliff ? "#b30000" : "#2b6cb0");
    if (one.baseline_seconds) {
      svg += fmt::format(R"(<path d="M{:.1f} {:.1f}h{:.1f}" stroke="#1b1f24" stroke-width="2"/>)",
                         x + 0.05 * pitch, y(work(one) / *one.baseline_seconds), 0.9 * pitch);
    }
    svg += fmt::format(
        R"(<g font-size="12" text-anchor="middle"><text x="{0:.1f}" y="{1}">{2}</text><text x="{0:.1f}" y="{3}">{4}</text></g>)",
        x + pitch / 2, y(0) + 16, SizeIn(one, size), y(0) + 32,
        FormatRate(rate, main.is_bound_by_arithmetic ? "FLOP" : "B"));
    x += pitch;
  }
  return fmt::format(
      R"(<div class="chart"><svg viewBox="0 0 900 260" role="img">{}</svg></div>)"
      "<p>The rate against {}, {}. A red bar is a cliff, and a line is the baseline's rate.</p>",
      svg, EscapeHtml(size), PassOf(main.with_backward));
}

}  // namespace

std::string FormatSeconds(double seconds) { return InUnits(seconds * 1e6, {"us", "ms", "s"}); }

std::string FormatRate(double rate, std::string_view unit) {
  return InUnits(rate / 1e6, {"M", "G", "T", "P"}) + std::string(unit) + "/s";
}

std::string SpeedAsText(const Speed& speed) {
  if (speed.timing.empty()) return {};
  return fmt::format("\n{}\n{}", FormatTable(TableOf(speed, false)), FormatTable(RemarksOf(speed)));
}

Json SpeedAsJson(const Speed& speed) {
  Json json{{"timing", Json::array()}, {"cliffs", Json::array()}};
  for (const Timing& timing : speed.timing) {
    Json shape = Json::object();
    for (const auto& [name, value] : timing.shape) shape[name] = value;
    json["timing"].push_back(
        {{"shape", shape},
         {"seconds", timing.seconds},
         {"baseline_seconds", timing.baseline_seconds ? Json(*timing.baseline_seconds) : Json()},
         {"limit_seconds", timing.limit_seconds},
         {"with_backward", timing.with_backward},
         {"varied", timing.varied.empty() ? Json() : Json(timing.varied)},
         {"noise", timing.noise},
         {"calls", timing.calls},
         {"baseline", timing.baseline.empty() ? Json() : Json(timing.baseline)},
         {"bound", BoundOf(timing)},
         {"operations", timing.operations},
         {"bytes", timing.bytes},
         {"suspect", timing.is_suspect}});
  }
  for (const Cliff& cliff : speed.cliffs) {
    json["cliffs"].push_back({{"size", cliff.size},
                              {"value", cliff.value},
                              {"neighbour", cliff.neighbour},
                              {"share", cliff.share},
                              {"with_backward", cliff.with_backward}});
  }
  if (!speed.fastest.empty()) json["fastest"] = speed.fastest;
  return json;
}

std::string SpeedAsHtml(const Speed& speed) {
  if (speed.timing.empty()) return {};
  std::string html =
      "<h2>Speed</h2>" + HtmlTable(TableOf(speed, false)) + HtmlTable(RemarksOf(speed));
  for (const bool with_backward : {false, true}) {
    const auto main = std::ranges::find(speed.timing, with_backward, &Timing::with_backward);
    if (main == speed.timing.end()) continue;
    for (const auto& [size, _] : main->shape) html += ChartOf(speed, *main, size);
  }
  return html + HtmlTable(TableOf(speed, true));
}

}  // namespace heddle::check
