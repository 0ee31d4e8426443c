#pragma once

#include "heddle/diff/recordings/logs.h"

namespace heddle::diff {

// The moments of a run in order of time, each with the pieces of all its ranks and micro-batches.
class Recording {
 public:
  // The stages of a pipeline know no order among one another, and take that of `guide`.
  explicit Recording(Logs logs, const Recording* guide = nullptr);

  const Logs& logs() const { return logs_; }
  int ranks() const { return static_cast<int>(logs_.ranks.size()); }
  const std::vector<Moment>& moments() const { return moments_; }
  // Null if there is none.
  const Moment* Find(const std::string& key) const;
  const Moment* FindCall(Moment::Kind kind, const std::string& module, int call) const;

 private:
  void AddRank(RankLog& log);
  void SortLike(const Recording& guide);

  Logs logs_;  // Without their events.
  std::vector<Moment> moments_;
  std::map<std::string, int> positions_;
};

}  // namespace heddle::diff
