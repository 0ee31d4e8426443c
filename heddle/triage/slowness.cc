#include "heddle/triage/slowness.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <tuple>

#include "heddle/core/disjoint_sets.h"
#include "heddle/core/statistics.h"
#include "heddle/job/activity.h"
#include "heddle/triage/clocks.h"

namespace heddle::triage {
namespace {

// As shares of a step.
constexpr double kLeastLateness = 0.05;
constexpr double kLeastVariation = 0.10;
constexpr double kLeastExcessOfStage = 0.20;
constexpr double kLeastSeconds = 0.005;
constexpr size_t kFewestSteps = 4;

// The same point of each step: a call, and the call before it.
using Point = std::tuple<int, int, int, int, int>;

Point PointOf(const Traces& traces, const Place& place) {
  const Entry& entry = EntryAt(traces, place);
  const Entry& before = EntryAt(traces, {place.rank, place.index - (place.index > 0 ? 1 : 0)});
  return {entry.group, static_cast<int>(traces.type(entry).kind), entry.stack, before.group,
          before.stack * 16 + static_cast<int>(traces.type(before).kind)};
}

// The time between two visits to the rarest point that the rank comes back to at a steady pace.
double StepSeconds(const Traces& traces, int rank) {
  const std::vector<Entry>& entries = traces.ranks[rank].entries;
  // Sizes tell a step's buckets of gradients apart, but may also change from step to step.
  std::map<std::pair<Point, int>, std::vector<double>> times;
  for (size_t i = 1; i < entries.size(); ++i) {
    for (const int type : {entries[i].type, -1})
      times[{PointOf(traces, {rank, i}), type}].push_back(entries[i].created);
  }
  double longest = 0;
  for (auto& [point, own] : times) {
    if (own.size() < kFewestSteps) continue;
    const double span = own.back() - own.front();
    std::adjacent_difference(own.begin(), own.end(), own.begin());
    own.erase(own.begin());
    const double usual = Median(own);
    // Visits in bursts, as by a step's micro-batches, say nothing of the step.
    const int64_t long_ones =
        std::ranges::count_if(own, [&](double one) { return one > 2 * usual; });
    const bool is_everywhere =
        span > (entries.back().created - entries[entries.size() / 3].created) / 2;
    if (is_everywhere && long_ones <= std::max<int64_t>(1, std::ssize(own) / 10))
      longest = std::max(longest, usual);
  }
  return longest;
}

// For each rank, the least rank that messages link it with. Those of one pipeline share it.
std::vector<int> FindPipelines(const Traces& traces) {
  const int size = static_cast<int>(traces.ranks.size());
  DisjointSets linked(size);
  for (int rank = 0; rank < size; ++rank) {
    for (const Entry& entry : traces.ranks[rank].entries) {
      if (entry.peer >= 0) linked.Join(rank, entry.peer);
    }
  }
  std::vector<int> leaders(size);
  for (int rank = 0; rank < size; ++rank) leaders[rank] = linked.Root(rank);
  return leaders;
}

// Where a rank is late the most.
struct Extreme {
  double seconds = 0;
  double pause = 0;  // Since its call before.
  Place place;
  std::vector<std::pair<Place, Place>> visits;  // Its place in each step, and a punctual rank's.
};

class Finder {
 public:
  Finder(const Traces& traces, double step) : traces_(traces), step_(step) {}

  std::optional<Slowness> Find() {
    const int size = static_cast<int>(traces_.ranks.size());
    pipelines_ = FindPipelines(traces_);
    for (int group = 0; group < std::ssize(traces_.groups); ++group)
      spans_stages_.push_back(SpansStages(group));
    // A late host makes its GPU late, and other GPUs in turn, so the hosts' times tell the most.
    for (const bool on_gpu : {false, true}) {
      on_gpu_ = on_gpu;
      late_.assign(size, {});
      waiting_.assign(size, 0);
      ForEachGroup(traces_, [&](int group, const Collectives& calls) { Measure(group, calls); });
      std::vector<int> stragglers;
      for (int rank = 0; rank < size; ++rank) {
        // A victim is late for one call by what it has waited in another.
        if (late_[rank].seconds > 2 * waiting_[rank] && !HasWaitedLonger(late_[rank]))
          stragglers.push_back(rank);
      }
      if (!stragglers.empty()) return DescribeStragglers(stragglers);
      if (std::ranges::none_of(traces_.ranks, &Trace::has_timing)) break;
    }
    if (std::optional<Slowness> stage = FindSlowStage()) return stage;
    if (varying_.seconds == 0) return std::nullopt;
    return Describe("varying", {}, varying_,
                    "a different rank is last in each step, as with uneven data or garbage "
                    "collection, and is late by");
  }

 private:
  // The stages of a pipeline reach a shared call at different times by design.
  bool SpansStages(int group) const {
    std::set<int> seen;
    return std::ranges::any_of(traces_.groups[group].ranks,
                               [&](int rank) { return !seen.insert(pipelines_[rank]).second; });
  }

  // With timing, the GPU that came last spent the least time in the call. Otherwise only the hosts'
  // times are known.
  std::vector<double> ArrivalsAt(const std::vector<Place>& match,
                                 const std::map<int, ClockOffset>& offsets) const {
    std::vector<double> arrivals;
    for (const Place& place : match) {
      const Entry& entry = EntryAt(traces_, place);
      if (on_gpu_ && entry.duration < 0) return {};
      arrivals.push_back(on_gpu_ ? -entry.duration
                                 : entry.created - offsets.at(place.rank).seconds);
    }
    return arrivals;
  }

  struct Series {
    std::vector<double> lateness, waits, pauses;
    std::vector<std::pair<Place, Place>> visits;
  };

  void Measure(int group, const Collectives& collectives) {
    if (collectives.size() < kFewestSteps || spans_stages_[group]) return;

    const std::map<int, ClockOffset> offsets =
        on_gpu_ ? std::map<int, ClockOffset>() : EstimateOffsets(traces_, collectives, step_);
    double error = 0;
    for (const auto& [rank, offset] : offsets) error = std::max(error, offset.error);

    std::map<std::pair<int, Point>, Series> by_rank;
    std::map<Point, Series> of_last;
    for (std::vector<Place> match : collectives) {
      std::erase_if(match,
                    [&](const Place& place) { return !on_gpu_ && !offsets.contains(place.rank); });
      const std::vector<double> arrivals = ArrivalsAt(match, offsets);
      if (arrivals.size() < 2) continue;
      // The lower median is on time, even if half of the group is late.
      std::vector<double> sorted = arrivals;
      std::ranges::sort(sorted);
      const double usual = sorted[(sorted.size() - 1) / 2];
      const Place punctual = match[std::ranges::find(arrivals, usual) - arrivals.begin()];
      const auto add = [&](Series& series, size_t i) {
        const Place& place = match[i];
        series.lateness.push_back(arrivals[i] - usual);
        series.waits.push_back(sorted.back() - arrivals[i]);
        series.pauses.push_back(EntryAt(traces_, place).created -
                                EntryAt(traces_, {place.rank, place.index - 1}).created);
        series.visits.emplace_back(place, punctual);
      };
      for (size_t i = 0; i < match.size(); ++i) {
        if (match[i].index == 0) continue;
        add(by_rank[{match[i].rank, PointOf(traces_, match[i])}], i);
        if (arrivals[i] == sorted.back()) add(of_last[PointOf(traces_, match[i])], i);
      }
    }
    for (const auto& [key, series] : by_rank) {
      if (series.lateness.size() < kFewestSteps) continue;
      double& waiting = waiting_[key.first];
      waiting = std::max(waiting, Median(series.waits) - error);
      Consider(series, std::max({kLeastLateness * step_, error, kLeastSeconds}), late_[key.first]);
    }
    for (const auto& [point, series] : of_last) {
      if (series.lateness.size() >= kFewestSteps)
        Consider(series, std::max(kLeastVariation * step_, kLeastSeconds) + error, varying_);
    }
  }

  // A rank stays late until it next waits, so of the points with about the same lateness, the time
  // was lost before the one with the longest pause.
  void Consider(const Series& series, double least, Extreme& extreme) const {
    // A rank may have become slow, as when it overheats, so only the later steps count.
    const auto latest = [&](const auto& all) {
      const size_t count = std::max(kFewestSteps, all.size() * 3 / 5);
      return std::vector(all.end() - static_cast<int64_t>(count), all.end());
    };
    const std::vector<double> lateness = latest(series.lateness);
    const Extreme own{Median(lateness), Median(series.pauses), series.visits.back().first,
                      latest(series.visits)};
    const int64_t on_time =
        std::ranges::count_if(lateness, [&](double one) { return one < least / 2; });
    if (own.seconds < least || own.seconds > 1.1 * step_ || 5 * on_time > std::ssize(lateness))
      return;
    if (own.seconds > 1.25 * extreme.seconds ||
        (own.seconds > 0.8 * extreme.seconds && own.pause > extreme.pause))
      extreme = own;
  }

  // Whether the rank is late because one of its calls in the step before took longer than the same
  // call of a punctual rank. That shows waits for messages too, as in a late pipeline.
  bool HasWaitedLonger(const Extreme& extreme) const {
    std::vector<std::vector<double>> excesses;  // By the distance from the late call.
    std::vector<double> greatest;               // For each visit.
    for (const auto& [own, other] : extreme.visits) {
      greatest.push_back(0);
      for (size_t back = 1; back <= std::min(own.index, other.index); ++back) {
        const Entry& a = EntryAt(traces_, {own.rank, own.index - back});
        const Entry& b = EntryAt(traces_, {other.rank, other.index - back});
        if (a.stack != b.stack || a.created < EntryAt(traces_, own).created - step_) break;
        if (excesses.size() < back) excesses.resize(back);
        const auto seconds = on_gpu_ ? &Entry::duration : &Entry::latency;
        if (a.*seconds < 0 || b.*seconds < 0) continue;
        excesses[back - 1].push_back(a.*seconds - b.*seconds);
        greatest.back() = std::max(greatest.back(), excesses[back - 1].back());
      }
    }
    if (Median(greatest) > extreme.seconds / 2 + (on_gpu_ ? 0 : ErrorOfPolls(1))) return true;
    return std::ranges::any_of(excesses, [&](const std::vector<double>& own) {
      const auto count = static_cast<double>(own.size());
      return own.size() >= kFewestSteps - 1 &&
             std::accumulate(own.begin(), own.end(), 0.0) / count >
                 std::max(extreme.seconds / 2, on_gpu_ ? 0 : ErrorOfPolls(count));
    });
  }

  std::string Amount(double seconds) const {
    return fmt::format("{:.3g} s, {:.0f}% of a step of {:.3g} s", seconds, 100 * seconds / step_,
                       step_);
  }

  // Not every call is compared, so a host may have lost its time some calls before it is seen late.
  size_t EndOfLongestPause(const Extreme& extreme) const {
    const std::vector<Entry>& entries = traces_.ranks[extreme.place.rank].entries;
    const size_t late = extreme.place.index;
    const auto pause = [&](size_t i) { return entries[i].created - entries[i - 1].created; };
    if (on_gpu_) return late;
    size_t longest = late;
    for (size_t i = late; i > 0 && entries[late].created - entries[i].created < extreme.seconds / 2;
         --i) {
      if (pause(i) > pause(longest)) longest = i;
    }
    return longest;
  }

  Slowness Describe(std::string pattern, std::vector<int> ranks, const Extreme& extreme,
                    const std::string& start) const {
    Slowness slowness{std::move(pattern), std::move(ranks), extreme.seconds, step_};
    std::vector<std::string> names;
    const size_t after = EndOfLongestPause(extreme);
    for (const size_t index : {after - 1, after}) {
      const Entry& entry = EntryAt(traces_, {extreme.place.rank, index});
      const std::string site = traces_.SiteOf(entry);
      if (!site.empty()) slowness.sites.push_back(site);
      names.push_back(traces_.type(entry).operation + (site.empty() ? "" : " at " + site));
    }
    slowness.message = fmt::format("{} {}\n  The time is lost between {} and {}.", start,
                                   Amount(extreme.seconds), names[0], names[1]);
    return slowness;
  }

  Slowness DescribeStragglers(const std::vector<int>& ranks) const {
    const Extreme& worst =
        late_[std::ranges::max(ranks, {}, [&](int rank) { return late_[rank].seconds; })];
    const std::string who = traces_.NameWithHosts(ranks);
    if (ranks.size() == 1) return Describe("rank", ranks, worst, who + " is steadily late by");
    // Without names, a host is taken to be 4 or 8 ranks in a row.
    const std::vector<std::string> hosts = traces_.HostsOf(ranks);
    const auto count = static_cast<int>(ranks.size());
    const bool is_block =
        (count == 4 || count == 8) && ranks[0] % count == 0 && ranks.back() - ranks[0] == count - 1;
    const bool is_host =
        hosts.empty() ? is_block
                      : hosts.size() == 1 &&
                            std::ranges::count(traces_.ranks, hosts[0], &Trace::host) == count;
    const std::string_view aside = !is_host        ? ""
                                   : hosts.empty() ? ", which may be one host,"
                                                   : ", a whole host,";
    return Describe(is_host ? "host" : "ranks", ranks, worst,
                    fmt::format("{}{} are steadily late by", who, aside));
  }

  // The seconds of a step that `rank` spends outside calls. Only timing tells that of a GPU.
  std::optional<double> BusySeconds(int rank) const {
    const std::vector<Entry>& entries = traces_.ranks[rank].entries;
    double in_calls = 0, first = 0, last = 0;
    for (const Entry& entry : entries) {
      if (entry.duration < 0 || entry.continues_batch) continue;
      if (first == 0) first = entry.created;
      last = entry.created;
      // A stage waits for the others in its messages, and in calls that all stages share.
      if (entry.peer >= 0 || spans_stages_.at(entry.group)) in_calls += entry.duration;
    }
    if (last - first < (kFewestSteps - 1) * step_) return std::nullopt;
    return step_ * (1 - in_calls / (last - first));
  }

  std::optional<Slowness> FindSlowStage() {
    std::map<int, int> lengths;  // By pipeline.
    std::vector<std::vector<int>> stages;
    std::vector<std::vector<double>> busy;
    for (int rank = 0; rank < std::ssize(pipelines_); ++rank) {
      const std::optional<double> seconds = BusySeconds(rank);
      if (!seconds) return std::nullopt;
      const size_t stage = lengths[pipelines_[rank]]++;
      stages.resize(std::max(stages.size(), stage + 1));
      busy.resize(stages.size());
      stages[stage].push_back(rank);
      busy[stage].push_back(*seconds);
    }
    if (stages.size() < 2) return std::nullopt;
    std::vector<double> medians;
    for (const std::vector<double>& own : busy) medians.push_back(Median(own));
    const int64_t slowest = std::ranges::max_element(medians) - medians.begin();
    const double most = medians[slowest];
    medians.erase(medians.begin() + slowest);
    const double excess = most - std::ranges::max(medians);
    if (excess < std::max(kLeastExcessOfStage * step_, kLeastSeconds)) return std::nullopt;
    return Slowness{
        "stage",
        stages[slowest],
        excess,
        step_,
        {},
        fmt::format("pipeline stage {} of {}, {}, works longer than any other by {}", slowest,
                    stages.size(), job::NameRanks(stages[slowest]), Amount(excess))};
  }

  const Traces& traces_;
  double step_;
  bool on_gpu_ = false;
  std::vector<int> pipelines_;
  std::vector<bool> spans_stages_;  // By group.
  std::vector<Extreme> late_;       // By rank.
  std::vector<double> waiting_;     // By rank.
  Extreme varying_;                 // Of whichever rank is last.
};

}  // namespace

std::optional<double> EstimateStepSeconds(const Traces& traces) {
  std::vector<double> steps;
  const int size = static_cast<int>(traces.ranks.size());
  // All ranks keep one pace, so a few are enough.
  for (int rank = 0; rank < size; rank += 1 + size / 16) {
    if (const double step = StepSeconds(traces, rank); step > 0) steps.push_back(step);
  }
  return steps.empty() ? std::nullopt : std::optional(Median(steps));
}

std::optional<Slowness> FindSlowness(const Traces& traces, double step_seconds) {
  return Finder(traces, step_seconds).Find();
}

}  // namespace heddle::triage
