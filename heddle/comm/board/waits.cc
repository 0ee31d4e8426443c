#include "heddle/comm/board/waits.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/comm/board/agreement.h"
#include "heddle/comm/board/stacks.h"
#include "heddle/comm/board/verdict.h"

namespace heddle::comm {
namespace {

template <typename Predicate>
std::vector<int> Those(const std::vector<int>& ranks, Predicate holds) {
  std::vector<int> chosen;
  std::copy_if(ranks.begin(), ranks.end(), std::back_inserter(chosen), holds);
  return chosen;
}

}  // namespace

WaitGraph::WaitGraph(Board& board) {
  const std::lock_guard guard(board);
  for (int rank = 0; rank < board.ranks(); ++rank) {
    const Seat& seat = board.seat(rank);
    Attendance ending{rank, seat.ending.text(), seat.last_site.text()};
    if (!seat.ended_at_site && !ending.site.empty()) ending.call += " after its last call";
    ranks_.push_back(
        {seat.end, seat.is_blocked, std::move(ending), seat.pid, seat.stack_file.text()});
  }
  for (const Group* group : board.groups()) AddWaits(*group);
}

void WaitGraph::AddWaits(const Group& group) {
  std::vector<int> queued(group.size);
  for (int position = 0; position < group.size; ++position) {
    for (const Entry* at = group.collectives[position].front(); at != nullptr; at = at->next.get())
      ++queued[position];
  }
  for (int position = 0; position < group.size; ++position) {
    int depth = 0;
    for (const Queue* queue : {&group.collectives[position], &group.messages[position]}) {
      for (const Entry* at = queue->front(); at != nullptr; at = at->next.get(), ++depth) {
        // Of the many that nobody waits for yet, the first says enough.
        if (!at->is_awaited && (depth > 0 || at->is_message())) continue;
        Wait wait{.who = AttendanceOf(*at),
                  .party = fmt::format("{} {} {}", static_cast<int>(at->kind), at->site.get(),
                                       group.key.get()),
                  .needs_only_one = at->is_message(),
                  .is_awaited = at->is_awaited,
                  .is_message = at->is_message()};
        for (int other = 0; other < group.size; ++other) {
          if (!at->is_message()        ? queued[other] <= depth
              : at->peer == kAnyMember ? other != position
                                       : other == at->peer) {
            wait.missing.push_back(group.ranks[other]);
          }
        }
        waits_.push_back(std::move(wait));
      }
    }
  }
}

bool WaitGraph::IsRunning(int rank) const {
  return ranks_[rank].end == Seat::End::kNotYet && !ranks_[rank].is_blocked;
}

bool WaitGraph::IsSettled() const {
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (IsRunning(rank)) return false;
  }
  return true;
}

// A running rank may yet make any call, and so may one whose wait such ranks can end.
std::vector<bool> WaitGraph::FindStuck() const {
  std::vector<bool> stuck(ranks_.size());
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) stuck[rank] = !IsRunning(rank);
  for (bool changed = true; changed;) {
    changed = false;
    for (const Wait& wait : waits_) {
      const int rank = wait.who.member;
      if (!wait.is_awaited || !stuck[rank] || ranks_[rank].end != Seat::End::kNotYet) continue;
      const size_t free = Those(wait.missing, [&](int other) { return !stuck[other]; }).size();
      if (wait.needs_only_one ? free == 0 : free < wait.missing.size()) continue;
      stuck[rank] = false;
      changed = true;
    }
  }
  return stuck;
}

std::vector<bool> WaitGraph::ReachableFrom(int rank) const {
  std::vector<bool> reached(ranks_.size());
  for (std::vector<int> open{rank}; !open.empty();) {
    const int from = open.back();
    open.pop_back();
    for (const Wait& wait : waits_) {
      if (wait.who.member != from || !wait.is_awaited) continue;
      for (const int to : wait.missing) {
        if (!reached[to]) open.push_back(to);
        reached[to] = true;
      }
    }
  }
  return reached;
}

std::vector<Attendance> WaitGraph::Waiters(const std::vector<bool>& among) const {
  std::vector<Attendance> waiters;
  for (const Wait& wait : waits_) {
    if (!among[wait.who.member] || ranks_[wait.who.member].end != Seat::End::kNotYet) continue;
    const auto is_awaited_by_it = [&](const Wait& other) {
      return other.is_awaited && other.who.member == wait.who.member;
    };
    if (!wait.is_awaited && std::any_of(waits_.begin(), waits_.end(), is_awaited_by_it)) continue;
    waiters.push_back(wait.who);
    waiters.back().call =
        fmt::format("waiting for {} in {}", NameRanks(wait.missing), wait.who.call);
  }
  return waiters;
}

JobFault WaitGraph::DescribeFailure(const std::vector<int>& failed) const {
  std::vector<Attendance> present = Waiters(std::vector<bool>(ranks_.size(), true));
  std::string stack;
  for (const int rank : failed) {
    present.push_back(ranks_[rank].ending);
    const Stack last = ReadStack(ranks_[rank].stack_file);
    if (last.site.empty() || !present.back().call.starts_with("was killed")) continue;
    present.back().call.resize(
        std::min(present.back().call.size(), present.back().call.find(" after")));
    present.back().site = last.site;
    if (stack.empty()) stack = fmt::format("\n  The stack of rank {}:{}", rank, last.text);
  }
  JobFault fault = Accuse("crash", failed, NameRanks(failed) + " failed", present);
  fault.message += stack;
  return fault;
}

std::optional<JobFault> WaitGraph::FindAbandoned() const {
  for (const Wait& wait : waits_) {
    const Rank& waiter = ranks_[wait.who.member];
    if (waiter.end != Seat::End::kNotYet || (wait.is_message && !waiter.is_blocked)) continue;
    const std::vector<int> gone =
        Those(wait.missing, [&](int rank) { return ranks_[rank].end != Seat::End::kNotYet; });
    if (gone.empty() || (wait.needs_only_one && gone.size() < wait.missing.size())) continue;
    const std::vector<int> failed =
        Those(gone, [&](int rank) { return ranks_[rank].end == Seat::End::kFailed; });
    if (!failed.empty()) return DescribeFailure(failed);

    std::vector<Attendance> present = Waiters(std::vector<bool>(ranks_.size(), true));
    for (const int rank : gone) present.push_back(ranks_[rank].ending);
    std::vector<int> callers;
    for (const Wait& other : waits_) {
      if (other.party == wait.party) callers.push_back(other.who.member);
    }
    // Where most have finished, the call is the odd thing.
    if (!wait.is_message && callers.size() < gone.size()) {
      return Accuse("exit", callers,
                    "the others have exited without a call that is made by " + NameRanks(callers),
                    present);
    }
    return Accuse("exit", gone, NameRanks(gone) + " exited without making a call", present);
  }
  return std::nullopt;
}

std::optional<JobFault> WaitGraph::FindCycle() const {
  const std::vector<bool> stuck = FindStuck();
  std::vector<Attendance> parties;
  std::vector<int> cycle;
  for (const Wait& wait : waits_) {
    const int rank = wait.who.member;
    if (!wait.is_awaited || !stuck[rank] || ranks_[rank].end != Seat::End::kNotYet) continue;
    parties.push_back({rank, wait.party});
    if (wait.missing.empty() || ReachableFrom(rank)[rank]) cycle.push_back(rank);
  }
  if (cycle.empty()) return std::nullopt;
  std::sort(cycle.begin(), cycle.end());
  cycle.erase(std::unique(cycle.begin(), cycle.end()), cycle.end());
  const std::vector<int> odd = Those(OddOnes(parties), [&](int rank) {
    return std::binary_search(cycle.begin(), cycle.end(), rank);
  });
  return Accuse(
      "deadlock", odd.empty() ? cycle : odd,
      NameRanks(cycle) + (cycle.size() == 1 ? " waits for itself" : " wait for one another"),
      Waiters(stuck));
}

std::optional<JobFault> WaitGraph::FindHopeless() const {
  if (auto fault = FindAbandoned()) return fault;
  return FindCycle();
}

JobFault WaitGraph::DescribeStall(int rank, double seconds) const {
  constexpr size_t kMostStacks = 4;
  std::vector<Attendance> present = Waiters(std::vector<bool>(ranks_.size(), true));
  const std::vector<bool> reached = ReachableFrom(rank);
  std::vector<int> stalled;
  std::string stacks;
  for (int other = 0; other < std::ssize(ranks_); ++other) {
    if (!reached[other] || !IsRunning(other)) continue;
    stalled.push_back(other);
    if (stalled.size() > kMostStacks) continue;
    const Stack stack = AskForStack(ranks_[other].pid, ranks_[other].stack_file);
    present.push_back({other, "busy", stack.site});
    stacks += fmt::format("\n  The stack of rank {}:{}", other, stack.text);
  }
  if (stalled.empty()) stalled.push_back(rank);
  JobFault fault = Accuse(
      "stall", stalled,
      fmt::format("{} kept others waiting for {:.3g} s", NameRanks(stalled), seconds), present);
  fault.message += stacks;
  return fault;
}

}  // namespace heddle::comm
