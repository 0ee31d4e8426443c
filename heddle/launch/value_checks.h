#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>

#include "heddle/core/deadline.h"
#include "heddle/job/fault.h"

namespace heddle::launch {

// Compares what ranks report of things that should be the same, such as a hash of a replica. Ranks
// do not wait for the outcome, so a check can neither hang nor reorder a job.
class ValueChecks {
 public:
  struct Sample {
    std::string topic;    // A rank's nth sample on a topic is compared with the others' nth.
    int ranks = 0;        // How many are to report, at most; some may never do so.
    job::FaultKind kind;  // Of the fault, if the values differ.
    std::string headline;
    job::Activity value;
    bool is_always_fault = false;  // It is a fault whatever the other ranks report.
  };

  void Add(const Sample& sample);

  // For what should differ between ranks, such as their batches. Returns a finding once all of the
  // sample's ranks have reported on its topic, which holds the value.
  std::optional<job::Fault> AddCoincidence(const Sample& sample);

  // The first comparison that failed, once all its ranks have reported or have had their time; or
  // with `now`, as it stands.
  std::optional<job::Fault> FirstFault(bool now) const;

  // Whether two ranks have ever reported on the same thing, for faults of this kind.
  bool HasCompared(job::FaultKind kind) const { return compared_kinds_.contains(kind); }

 private:
  struct Comparison {
    Sample first;
    std::vector<job::Activity> values;
    bool has_failed = false;
  };

  std::map<std::string, std::deque<Comparison>> open_;
  std::map<std::string, std::map<int, job::Activity>> coincidences_;
  std::deque<std::string> topics_by_age_;
  std::set<job::FaultKind> compared_kinds_;
  std::optional<Comparison> failed_;
  Deadline late_ranks_ = Deadline::Never();
};

}  // namespace heddle::launch
