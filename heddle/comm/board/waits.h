#pragma once

// The wait-for graph of a job: who cannot go on without whom.

#include <optional>
#include <vector>

#include "heddle/comm/board/board.h"
#include "heddle/comm/matching.h"

namespace heddle::comm {

class WaitGraph {
 public:
  // A snapshot. It takes the board's lock.
  explicit WaitGraph(Board& board);

  // A call that can never be matched: its partner has ended, or waits in a cycle.
  std::optional<JobFault> FindHopeless() const;

  // Whether no rank is running, so that waiting would show nothing more.
  bool IsSettled() const;

  // The running ranks that `rank` has waited for, for `seconds`, with their stacks.
  JobFault DescribeStall(int rank, double seconds) const;

  // Ranks that failed, with what the others are waiting in.
  JobFault DescribeFailure(const std::vector<int>& failed) const;

 private:
  struct Wait {
    Attendance who;
    std::string party;  // Ranks that do the same thing, but for the peer, have the same.
    std::vector<int> missing;
    bool needs_only_one;
    bool is_awaited;
    bool is_message;
  };
  struct Rank {
    Seat::End end;
    bool is_blocked;
    Attendance ending;
    int pid;
    std::string stack_file;
  };

  void AddWaits(const Group& group);
  bool IsRunning(int rank) const;
  std::vector<bool> FindStuck() const;
  std::vector<bool> ReachableFrom(int rank) const;
  std::vector<Attendance> Waiters(const std::vector<bool>& among) const;
  std::optional<JobFault> FindAbandoned() const;
  std::optional<JobFault> FindCycle() const;

  std::vector<Rank> ranks_;
  std::vector<Wait> waits_;
};

}  // namespace heddle::comm
