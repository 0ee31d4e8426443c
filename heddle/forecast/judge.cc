#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "heddle/core/sizes.h"
#include "heddle/core/text.h"
#include "heddle/forecast/forecast.h"
#include "heddle/forecast/kernel_time.h"
#include "heddle/forecast/replay.h"

namespace heddle::forecast {
namespace {

// How far modelled compute time may be off. Measured steps are more often slower than faster.
constexpr double kFastestModel = 0.92;
constexpr double kSlowestModel = 1.25;
// The host's costs are those of a slow virtual machine.
constexpr double kFastestHost = 0.35;
// The slowest of many GPUs sets the pace.
constexpr double kSlowestGpu = 1.04;
// NCCL's kernels take this share of a GPU while they run beside its work.
constexpr double kShareOfNccl = 0.12;

std::optional<std::string> WhyUntested(const Cluster& cluster, const Observation& observation) {
  if (observation.untested) return observation.untested;
  for (const Trace& trace : observation.traces) {
    if (trace.peak_allocated == 0) return fmt::format("rank {} put nothing on a GPU", trace.rank);
    if (cluster.ranks() > 1 && !trace.has_joined)
      return "the script uses no process group, so its ranks would be separate programs. Use -n 1";
    if (trace.step_count == 0)
      return fmt::format(
          "rank {} ended without a step: it called no module, and ran no backward pass",
          trace.rank);
  }
  return std::nullopt;
}

std::vector<StepTime::Share> OperatorsOf(const Trace& trace, const Gpu& gpu) {
  std::map<std::string, double> sums;
  for (const Entry& entry : trace.step) {
    if (const auto* kernel = std::get_if<Kernel>(&entry.what))
      sums[kernel->name] += KernelSeconds(*kernel, gpu);
  }
  std::vector<StepTime::Share> shares;
  shares.reserve(sums.size());
  for (const auto& [name, seconds] : sums) shares.push_back({name, "", seconds});
  std::ranges::stable_sort(shares, std::greater(), &StepTime::Share::seconds);
  return shares;
}

// One stage's waits are not all of the step's, so they only give the proportions.
std::vector<StepTime::Share> ShareOut(double seconds, const Replayed::Rank& rank) {
  double total = 0;
  for (const auto& [call, own] : rank.exposed) total += own;
  std::vector<StepTime::Share> shares;
  for (const auto& [call, own] : rank.exposed) {
    if (own > 0) shares.push_back({call.first, call.second, seconds * own / total});
  }
  std::ranges::stable_sort(shares, std::greater(), &StepTime::Share::seconds);
  return shares;
}

void TimeStep(const LinkRange& links, Forecast& forecast) {
  const Cluster& cluster = forecast.cluster;
  const auto under = [&](std::optional<Links> own, double slowdown = 1, bool keeps_spans = false) {
    return Conditions{cluster.gpu, cluster.ranks_per_node,           own,
                      slowdown,    forecast.is_measured ? 0.0 : 1.0, keeps_spans};
  };
  std::vector<const Trace*> all;
  for (Forecast::Rank& rank : forecast.ranks) {
    all.push_back(&rank.trace);
    rank.compute_seconds = Replay({&rank.trace}, under({})).seconds;
  }
  const size_t busiest =
      std::ranges::max_element(forecast.ranks, {}, &Forecast::Rank::compute_seconds) -
      forecast.ranks.begin();
  StepTime& step = forecast.step;
  step.compute = forecast.ranks[busiest].compute_seconds;
  step.bubble = std::max(Replay(all, under({})).seconds - step.compute, 0.0);
  Replayed usual = Replay(all, under(links.fast, 1, /*keeps_spans=*/true));
  step.exposed = std::max(usual.seconds - step.compute - step.bubble, 0.0);
  step.exposed_calls = ShareOut(step.exposed, usual.ranks[busiest]);
  step.operators = OperatorsOf(*all[busiest], *cluster.gpu);
  forecast.spans = std::move(usual.spans);

  const double overlapped =
      std::clamp(usual.ranks[busiest].call_seconds - step.exposed, 0.0, step.compute);
  double slowdown =
      (forecast.is_measured ? 1 : kSlowestModel) * (cluster.ranks() > 1 ? kSlowestGpu : 1);
  if (overlapped > 0) slowdown *= 1 + kShareOfNccl * overlapped / step.compute;
  Conditions best = under(links.fast, forecast.is_measured ? 1 : kFastestModel);
  best.host_share *= kFastestHost;
  step.low = Replay(all, best).seconds;
  step.high = Replay(all, under(links.slow, slowdown)).seconds;
}

void NoteDoubts(const Trace& trace, bool is_measured, std::vector<std::string>& notes) {
  std::vector<std::string> own = trace.notes;
  for (const auto& [site, use] : trace.made_up)
    own.push_back(fmt::format(
        "{} {} a value that was made up, so a real run may differ from there on.", site, use));
  const std::vector<int64_t>& in_use = trace.in_use_after_steps;
  if (trace.is_unsteady) {
    const bool grows = std::ranges::adjacent_find(in_use, std::greater_equal()) == in_use.end();
    own.push_back(
        grows ? fmt::format(
                    "Memory grew in each of {} steps, by {} in the last. A longer run needs more.",
                    in_use.size(), FormatBytes(in_use.back() - in_use[in_use.size() - 2]))
              : fmt::format("The first {} steps did not repeat. A later one may need more.",
                            in_use.size()));
  }
  if (trace.step_count == 1) {
    own.push_back(fmt::format("The script ran only one step. A second may need more memory{}.",
                              is_measured ? ", and the time includes the warm-up" : ""));
  }
  for (std::string& note : own) {
    if (std::ranges::count(notes, note) == 0) notes.push_back(std::move(note));
  }
}

}  // namespace

Forecast Judge(const Cluster& cluster, Observation observation, const LinkRange& links) {
  Forecast forecast{.cluster = cluster,
                    .is_measured = observation.is_measured,
                    .untested = WhyUntested(cluster, observation),
                    .notes = std::move(observation.notes)};
  if (forecast.untested) return forecast;
  forecast.fits = !(observation.exhausted_at && observation.had_room);
  const auto need = [](const Trace& trace) {
    return std::pair(trace.has_run_out, trace.peak_allocated);
  };
  for (Trace& trace : observation.traces) {
    forecast.fits &= !trace.has_run_out;
    NoteDoubts(trace, forecast.is_measured, forecast.notes);
    if (!forecast.ranks.empty() && need(trace) > need(forecast.fullest_rank()))
      forecast.fullest = forecast.ranks.size();
    forecast.ranks.push_back({std::move(trace)});
  }
  forecast.peak = FindPeak(forecast.fullest_rank());
  TimeStep(links, forecast);
  return forecast;
}

}  // namespace heddle::forecast
