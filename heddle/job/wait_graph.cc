#include "heddle/job/wait_graph.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

namespace heddle::job {

WaitGraph::WaitGraph(const JobState& state, const Matching& matching)
    : state_(state),
      awaited_by_rank_(state.ranks.size()),
      awaits_a_matched_call_(state.ranks.size()) {
  std::set<std::pair<int, int>> ranks_with_a_collective;  // By group and rank.
  for (const Call& call : state.calls) {
    if (call.status == CallStatus::kCompleted) continue;
    const bool is_awaited = call.status == CallStatus::kAwaited;
    std::vector<int> missing = matching.MissingFrom(call);
    // A receive from any rank misses nobody if it is alone in its group, but has no partner either.
    if (missing.empty() && matching.IsMatched(call)) {
      if (is_awaited) awaits_a_matched_call_[call.rank] = true;
      continue;
    }
    const bool is_first_collective =
        !IsPointToPoint(call.kind) && ranks_with_a_collective.emplace(call.group, call.rank).second;
    if (is_awaited) awaited_by_rank_[call.rank].push_back(waits_.size());
    if (is_awaited || is_first_collective) waits_.push_back({&call, std::move(missing)});
  }
}

std::vector<bool> WaitGraph::FindStuck() const {
  std::vector<bool> stuck;
  for (size_t rank = 0; rank < state_.ranks.size(); ++rank) {
    const bool is_blocked = state_.ranks[rank].status == RankStatus::kBlocked;
    stuck.push_back(state_.ranks[rank].has_ended() ||
                    (is_blocked && !awaits_a_matched_call_[rank]));
  }
  const auto is_free = [&](int rank) { return !stuck[rank]; };
  for (bool has_changed = true; has_changed;) {
    has_changed = false;
    for (const Wait& wait : waits_) {
      if (!wait.is_awaited() || !stuck[wait.rank()] || state_.ranks[wait.rank()].has_ended())
        continue;
      const bool may_end = wait.is_point_to_point() ? std::ranges::any_of(wait.missing, is_free)
                                                    : std::ranges::all_of(wait.missing, is_free);
      if (!may_end) continue;
      stuck[wait.rank()] = false;
      has_changed = true;
    }
  }
  return stuck;
}

std::vector<bool> WaitGraph::ReachableFrom(std::vector<int> ranks) const {
  std::vector<bool> reached(state_.ranks.size());
  while (!ranks.empty()) {
    const int from = ranks.back();
    ranks.pop_back();
    for (const size_t index : awaited_by_rank_[from]) {
      for (const int to : waits_[index].missing) {
        if (!reached[to]) ranks.push_back(to);
        reached[to] = true;
      }
    }
  }
  return reached;
}

std::vector<Activity> WaitGraph::DescribeWaits() const {
  std::vector<Activity> activities;
  for (const Wait& wait : waits_) {
    if (state_.ranks[wait.rank()].has_ended()) continue;
    if (!wait.is_awaited() && !awaited_by_rank_[wait.rank()].empty()) continue;
    const std::string call = Describe(*wait.call, state_.groups[wait.call->group]);
    activities.push_back({wait.rank(),
                          fmt::format("waiting for {} in {}", NameRanks(wait.missing), call),
                          wait.call->site});
  }
  return activities;
}

}  // namespace heddle::job
