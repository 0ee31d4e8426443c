#include "heddle/job/leeway.h"

#include <algorithm>

#include "heddle/job/wait_graph.h"

namespace heddle::job {

std::vector<int> FindRanksThatMayGoOn(const JobState& state) {
  const WaitGraph graph(state, Matching(state));
  const std::vector<bool> stuck = graph.FindStuck();
  const bool needs_a_host = std::ranges::any_of(graph.waits(), [&](const Wait& wait) {
    return wait.is_awaited() && stuck[wait.rank()] && !state.groups[wait.call->group].is_nccl;
  });
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(state.ranks); ++rank) {
    const Leeway leeway = state.ranks[rank].leeway;
    const bool helps = leeway == Leeway::kHost ? needs_a_host : leeway != Leeway::kNone;
    if (helps && stuck[rank] && !state.ranks[rank].has_ended()) ranks.push_back(rank);
  }
  return ranks;
}

Fault DescribeEscape(Fault deadlock, Leeway leeway) {
  deadlock.kind = FaultKind::kMayHang;
  deadlock.message.insert(
      deadlock.message.find('\n'),
      leeway == Leeway::kBuffer
          ? ", and go on only while the message fits NCCL's buffers"
          : ", and go on only while nothing between their calls waits for the GPU");
  return deadlock;
}

}  // namespace heddle::job
