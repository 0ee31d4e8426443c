#include "heddle/job/analysis.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "heddle/job/mismatch.h"
#include "heddle/job/stack_text.h"
#include "heddle/job/wait_graph.h"

namespace heddle::job {
namespace {

// Ranks that stall together usually do so in one place, and each stack takes a screenful.
constexpr size_t kMostStacks = 4;

template <typename Predicate>
std::vector<int> Filter(std::vector<int> ranks, Predicate keeps) {
  std::erase_if(ranks, [&](int rank) { return !keeps(rank); });
  return ranks;
}

// Equal for ranks that do the same thing, apart from the peer: every stage of a pipeline that sends
// from one line, say.
std::string StepOf(const JobState& state, const Call& call) {
  return fmt::format("{} {} {}", static_cast<int>(call.kind), call.site,
                     state.groups[call.group].key);
}

Activity DescribeEnding(const JobState& state, int rank) {
  const Rank& ended = state.ranks[rank];
  if (!ended.ending_site.empty() || ended.last_call_site.empty())
    return {rank, ended.ending, ended.ending_site};
  return {rank, ended.ending + " after its last call", ended.last_call_site};
}

Fault DescribeCrash(const JobState& state, const WaitGraph& graph, const std::vector<int>& failed) {
  std::vector<Activity> activities = graph.DescribeWaits();
  std::string first_stack;
  for (const int rank : failed) {
    const std::string site = SiteOfStack(state, rank);
    if (site.empty()) {
      activities.push_back(DescribeEnding(state, rank));
      continue;
    }
    activities.push_back({rank, state.ranks[rank].ending, site});
    if (first_stack.empty()) first_stack = DescribeStack(state, rank);
  }
  Fault fault = MakeFault(FaultKind::kCrash, failed, NameRanks(failed) + " failed", activities);
  fault.message += first_stack;
  return fault;
}

// `wait` needs the ranks `exited`, which have ended without an error.
Fault DescribeExit(const JobState& state, const WaitGraph& graph, const Wait& wait,
                   const std::vector<int>& exited) {
  std::vector<Activity> activities = graph.DescribeWaits();
  for (const int rank : exited) activities.push_back(DescribeEnding(state, rank));
  const std::string step = StepOf(state, *wait.call);
  std::vector<int> callers;
  for (const Wait& other : graph.waits()) {
    if (StepOf(state, *other.call) == step) callers.push_back(other.rank());
  }
  // Where most ranks have finished, it is the call that is the odd thing.
  if (!wait.is_point_to_point() && callers.size() < exited.size()) {
    return MakeFault(FaultKind::kExit, callers,
                     "the others have exited without a call that is made by " + NameRanks(callers),
                     activities);
  }
  return MakeFault(FaultKind::kExit, exited, NameRanks(exited) + " exited without making a call",
                   activities);
}

std::optional<Fault> FindWaitForEndedRank(const JobState& state, const WaitGraph& graph) {
  const auto has_ended = [&](int rank) { return state.ranks[rank].has_ended(); };
  const auto has_failed = [&](int rank) { return state.ranks[rank].status == RankStatus::kFailed; };
  for (const Wait& wait : graph.waits()) {
    if (has_ended(wait.rank())) continue;
    // A rank that still runs may give up on a message, as with a receive that it only polls.
    if (wait.is_point_to_point() && state.ranks[wait.rank()].status != RankStatus::kBlocked)
      continue;
    const std::vector<int> ended = Filter(wait.missing, has_ended);
    if (ended.empty()) continue;
    if (wait.is_point_to_point() && ended.size() < wait.missing.size()) continue;
    const std::vector<int> failed = Filter(ended, has_failed);
    if (!failed.empty()) return DescribeCrash(state, graph, failed);
    return DescribeExit(state, graph, wait, ended);
  }
  return std::nullopt;
}

std::optional<Fault> FindDeadlock(const JobState& state, const WaitGraph& graph) {
  const std::vector<bool> stuck = graph.FindStuck();
  std::vector<Activity> steps;
  std::set<int> in_cycle;
  int lone_messages = 0;
  for (const Wait& wait : graph.waits()) {
    const int rank = wait.rank();
    if (!wait.is_awaited() || !stuck[rank] || state.ranks[rank].has_ended()) continue;
    steps.push_back({rank, StepOf(state, *wait.call)});
    const bool is_lone = wait.call->operation == "send" || wait.call->operation == "recv";
    if (is_lone && state.groups[wait.call->group].is_nccl) ++lone_messages;
    if (wait.missing.empty() || graph.ReachableFrom({rank})[rank]) in_cycle.insert(rank);
  }
  if (in_cycle.empty()) return std::nullopt;

  const std::vector<int> cycle(in_cycle.begin(), in_cycle.end());
  const std::vector<int> outliers =
      Filter(FindOutliers(steps), [&](int rank) { return in_cycle.contains(rank); });
  std::vector<Activity> activities = graph.DescribeWaits();
  std::erase_if(activities, [&](const Activity& one) { return !stuck[one.rank]; });
  const std::string headline =
      NameRanks(cycle) + (cycle.size() == 1 ? " waits for itself" : " wait for one another");
  Fault fault =
      MakeFault(FaultKind::kDeadlock, outliers.empty() ? cycle : outliers, headline, activities);
  if (lone_messages > 1) {
    fault.message +=
        "\n  NCCL runs the messages between two ranks in order, even those of isend and irecv. "
        "Those of one batch_isend_irecv may cross.";
  }
  return fault;
}

// The ranks that have timed out, and those at the far end of their waits.
struct Stall {
  std::vector<int> timed_out;
  double seconds = 0;  // Of the longest wait.
  std::vector<int> running;
  std::vector<int> unknown;
};

Stall TraceStall(const JobState& state, const WaitGraph& graph) {
  Stall stall;
  for (int rank = 0; rank < std::ssize(state.ranks); ++rank) {
    if (const std::optional<double> seconds = state.ranks[rank].timed_out_after) {
      stall.timed_out.push_back(rank);
      stall.seconds = std::max(stall.seconds, *seconds);
    }
  }
  const std::vector<bool> reached = graph.ReachableFrom(stall.timed_out);
  for (int rank = 0; rank < std::ssize(state.ranks); ++rank) {
    if (!reached[rank]) continue;
    if (state.ranks[rank].status == RankStatus::kRunning) stall.running.push_back(rank);
    if (state.ranks[rank].status == RankStatus::kUnknown) stall.unknown.push_back(rank);
  }
  return stall;
}

std::vector<int> RanksWhoseStacksAreShown(const Stall& stall) {
  std::vector<int> shown = stall.running;
  shown.resize(std::min(shown.size(), kMostStacks));
  return shown;
}

std::optional<Fault> FindStall(const JobState& state, const WaitGraph& graph) {
  const Stall stall = TraceStall(state, graph);
  if (stall.timed_out.empty()) return std::nullopt;
  std::vector<Activity> activities = graph.DescribeWaits();
  for (const int rank : stall.unknown) activities.push_back({rank, "left no trace"});
  if (stall.running.empty() && !stall.unknown.empty()) {
    return MakeFault(FaultKind::kSilent, stall.unknown,
                     fmt::format("{} left no trace, and others have waited for {:.3g} s",
                                 NameRanks(stall.unknown), stall.seconds),
                     activities);
  }

  std::string stacks;
  for (const int rank : RanksWhoseStacksAreShown(stall)) {
    activities.push_back({rank, "busy", SiteOfStack(state, rank)});
    stacks += DescribeStack(state, rank);
  }
  const std::vector<int>& blamed = stall.running.empty() ? stall.timed_out : stall.running;
  Fault fault = MakeFault(
      FaultKind::kStall, blamed,
      fmt::format("{} kept others waiting for {:.3g} s", NameRanks(blamed), stall.seconds),
      activities);
  fault.message += stacks;
  return fault;
}

}  // namespace

std::optional<Fault> FindFault(const JobState& state) {
  const Matching matching(state);
  for (const Match& match : matching.FinalMatches()) {
    if (auto fault = FindMismatch(state.groups[match[0]->group], match)) return fault;
  }
  const WaitGraph graph(state, matching);
  if (auto fault = FindWaitForEndedRank(state, graph)) return fault;
  if (auto fault = FindDeadlock(state, graph)) return fault;
  return FindStall(state, graph);
}

std::optional<Fault> FindStall(const JobState& state) {
  return FindStall(state, WaitGraph(state, Matching(state)));
}

std::vector<int> RanksWhoseStacksAreShown(const JobState& state) {
  return RanksWhoseStacksAreShown(TraceStall(state, WaitGraph(state, Matching(state))));
}

Fault DescribeCrash(const JobState& state, const std::vector<int>& failed) {
  return DescribeCrash(state, WaitGraph(state, Matching(state)), failed);
}

bool IsSettled(const JobState& state) {
  return std::ranges::all_of(state.ranks, [](const Rank& rank) {
    return rank.status == RankStatus::kBlocked || rank.has_ended();
  });
}

}  // namespace heddle::job
