#include "heddle/check/timing/timing.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/check/timing/baselines.h"
#include "heddle/check/timing/limits.h"
#include "heddle/check/timing/shapes.h"
#include "heddle/check/timing/timed_calls.h"
#include "heddle/core/text.h"

namespace heddle::check {
namespace {

using Care = TimedCalls::Care;

// The next rung of the ladder is taken if a call and its check are likely to stay within these.
constexpr double kMostSecondsOfCall = 0.1;
constexpr double kMostSecondsOfCheckOnCpu = 2;
constexpr double kMostSecondsOfCheckOnGpu = 10;
constexpr double kGainIfThorough = 20;
// A rate under this share of a neighbour's is a cliff. One more wave of tiles costs less.
constexpr double kShareAtCliff = 2.0 / 3;
constexpr int kCallsOfBaseline = 7;

// Times the forward pass, or that and the backward one.
class PassTimer {
 public:
  PassTimer(const Contestant& contestant, const ops::Signature& signature, const LogicalGpu& gpu,
            Baselines& baselines, Limits& limits, Progress& progress, Verdict& verdict)
      : request_(contestant.request),
        signature_(signature),
        is_backward_(&signature == contestant.backward),
        gpu_(gpu),
        shapes_(contestant.forward, contestant.request, contestant.device),
        calls_(contestant, signature, gpu, progress, verdict),
        baselines_(baselines),
        limits_(limits),
        report_(verdict.report) {}

  // Returns the main shape, which is one of `ladder`. It is empty if the kernel has failed.
  ops::Sizes Run(const std::vector<ops::Sizes>& ladder) {
    std::vector<ops::Sizes> reached = Climb(ladder);
    std::optional<Timing> main;
    while (report_.passed() && !reached.empty() && !(main = Measure(reached.back(), Care::kFull)))
      reached.pop_back();
    if (!report_.passed()) return {};
    if (!main) throw UsageError("it refuses each shape that was tried; give one with --shape");
    const ops::Sizes& sizes = reached.back();
    if (sizes != ladder.back()) {
      report_.not_tried.push_back(
          fmt::format("{} at {}, which the kernel refuses or which would take long; --shape or "
                      "--thorough asks for it",
                      is_backward_ ? "the backward pass's time" : "the time",
                      ops::FormatSizes(*signature_.operation, ladder.back())));
    }
    report_.timing.push_back(*main);
    for (const ops::Sizes& mode : shapes_.Modes(sizes)) {
      if (const std::optional<Timing> timing = Measure(mode, Care::kFull))
        report_.timing.push_back(*timing);
    }
    for (const ops::SizeSpec& size : signature_.operation->spec().sizes) {
      if (request_.combinations.size() <= 1) SeekCliffs(sizes, *main, size);
    }
    return report_.passed() ? sizes : ops::Sizes();
  }

 private:
  // The rungs that are worth a try.
  std::vector<ops::Sizes> Climb(const std::vector<ops::Sizes>& ladder) {
    const double gain = request_.thorough ? kGainIfThorough : 1;
    const double most_of_check =
        gpu_ == LogicalGpu::Host() ? kMostSecondsOfCheckOnCpu : kMostSecondsOfCheckOnGpu;
    std::vector<ops::Sizes> reached{ladder[0]};
    for (size_t next = 1; next < ladder.size() && report_.passed(); ++next) {
      const std::optional<Sample> sample =
          calls_.Measure(signature_.At(reached.back()), Care::kOneCall);
      const double growth = Growth(signature_, reached.back(), ladder[next]) / gain;
      if (sample && (sample->seconds * growth > kMostSecondsOfCall ||
                     sample->seconds_to_check * growth > most_of_check))
        break;
      reached.push_back(ladder[next]);
    }
    return reached;
  }

  std::optional<Timing> Measure(const ops::Sizes& sizes, Care care) {
    const ops::Problem problem = signature_.At(sizes);
    const std::optional<Sample> sample =
        report_.passed() ? calls_.Measure(problem, care) : std::nullopt;
    if (!sample) return std::nullopt;
    Timing timing{.shape = ListedSizes(signature_, problem),
                  .with_backward = is_backward_,
                  .seconds = sample->seconds,
                  .noise = sample->noise,
                  .calls = sample->calls,
                  .bytes = sample->bytes};
    baselines_.Measure(problem, MakeInputs(*signature_.operation, calls_.NewTrial(problem), gpu_),
                       std::min(sample->calls, kCallsOfBaseline), timing);
    limits_.Apply(problem, timing);
    return timing;
  }

  void SeekCliffs(const ops::Sizes& main_sizes, const Timing& main, const ops::SizeSpec& size) {
    struct Point {
      ops::Sizes sizes;
      Timing timing;
      bool is_sure;
    };
    std::vector<Point> points;
    for (const ops::Sizes& sizes : shapes_.Series(main_sizes, size)) {
      const bool is_main = sizes == main_sizes;
      if (const std::optional<Timing> timing = is_main ? main : Measure(sizes, Care::kQuick))
        points.push_back({sizes, *timing, is_main});
    }
    const auto rate = [&](const Point& point) {
      return (main.is_bound_by_arithmetic ? point.timing.operations : point.timing.bytes) /
             point.timing.seconds;
    };
    const auto is_cliff = [&](const Point& low, const Point& high) {
      return rate(low) * (1 + low.timing.noise) <
             kShareAtCliff * rate(high) * (1 - high.timing.noise);
    };
    const auto note_if_cliff = [&](Point& low, Point& high) {
      if (!is_cliff(low, high)) return;
      for (Point* point : {&low, &high}) {
        if (!std::exchange(point->is_sure, true))
          point->timing = Measure(point->sizes, Care::kFull).value_or(point->timing);
      }
      if (is_cliff(low, high)) {
        report_.cliffs.push_back({size.name, low.sizes.at(size.name), high.sizes.at(size.name),
                                  rate(low) / rate(high), is_backward_});
      }
    };
    // A much smaller size leaves the device idle, so its lower rate is no cliff.
    constexpr double kNear = 1.125;
    for (size_t i = 1; i < points.size(); ++i) {
      note_if_cliff(points[i], points[i - 1]);
      if (Growth(signature_, points[i - 1].sizes, points[i].sizes) <= kNear)
        note_if_cliff(points[i - 1], points[i]);
    }
    for (Point& point : points) {
      point.timing.varied = size.name;
      if (point.sizes != main_sizes) report_.timing.push_back(std::move(point.timing));
    }
  }

  const Request& request_;
  const ops::Signature& signature_;
  bool is_backward_;
  LogicalGpu gpu_;
  TimedShapes shapes_;
  TimedCalls calls_;
  Baselines& baselines_;
  Limits& limits_;
  CheckReport& report_;
};

std::vector<ops::Sizes> LadderOf(const Contestant& contestant) {
  const Request& request = contestant.request;
  std::vector<ops::Sizes> ladder =
      TimedShapes(contestant.forward, request, contestant.device).Ladder();
  if (ladder.empty())
    throw UsageError("the operation has none of the shapes that were tried; give one with --shape");
  const auto earlier = std::ranges::find(ladder, request.timed_shape, [&](const ops::Sizes& sizes) {
    return std::optional(ListedSizes(contestant.forward, contestant.forward.At(sizes)));
  });
  return earlier == ladder.end() ? ladder : std::vector{*earlier};
}

void TimePasses(const Contestant& contestant, Progress& progress, Verdict& verdict) {
  CheckReport& report = verdict.report;
  const LogicalGpu gpu = contestant.device.kind() == DeviceKind::kCpu
                             ? LogicalGpu::Host()
                             : LogicalGpu(contestant.device);
  std::vector<ops::Sizes> ladder = LadderOf(contestant);
  Baselines baselines(contestant, progress, report.not_tried);
  Limits limits(gpu);
  for (const ops::Signature* signature : {&contestant.forward, contestant.backward}) {
    if (signature == nullptr) break;
    const ops::Sizes main =
        PassTimer(contestant, *signature, gpu, baselines, limits, progress, verdict).Run(ladder);
    if (main.empty()) {
      static_cast<Speed&>(report) = {};
      return;
    }
    ladder.erase(std::ranges::find(ladder, main) + 1, ladder.end());
  }
  report.rates = limits.rates();
  report.tried.push_back(fmt::format("the timed calls that give the figures, at {}",
                                     Count(std::ssize(report.timing), "shape")));
  if (contestant.request.combinations.size() > 1)
    report.not_tried.emplace_back("cliffs, which are sought only for a single setting");
}

}  // namespace

void TimeKernel(const Contestant& contestant, Progress& progress, Verdict& verdict) {
  try {
    TimePasses(contestant, progress, verdict);
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("the kernel passes, but it cannot be timed: {}", error.what()));
  }
}

}  // namespace heddle::check
