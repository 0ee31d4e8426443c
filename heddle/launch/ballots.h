#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>

#include "heddle/comm/board/fault.h"
#include "heddle/comm/matching.h"
#include "heddle/core/deadline.h"

namespace heddle::launch {

// Compares what ranks say of things that should be the same, such as a hash of a replica. Ranks do
// not wait for the count, so a check can neither hang nor reorder a job.
class Ballots {
 public:
  struct Vote {
    std::string topic;  // A rank's nth vote on a topic meets the others' nth.
    int voters = 0;     // At most; some may never come.
    std::string kind;   // Of the fault, if the values differ.
    std::string headline;
    comm::Attendance value;
    bool is_confession = false;  // A fault whatever the others say.
  };

  void Cast(const Vote& vote);

  // The first dispute, once its voters are all in or have had their time; or with `now`, as it is.
  std::optional<JobFault> Dispute(bool now) const;

  // Whether two ranks have ever voted on the same thing, for faults of this kind.
  bool HasCompared(const std::string& kind) const { return compared_kinds_.contains(kind); }

 private:
  struct Ballot {
    Vote first;
    std::vector<comm::Attendance> values;
    bool is_disputed = false;
  };

  std::map<std::string, std::deque<Ballot>> open_;
  std::deque<std::string> topics_by_age_;
  std::set<std::string> compared_kinds_;
  std::optional<Ballot> disputed_;
  Deadline closing_ = Deadline::Never();
};

}  // namespace heddle::launch
