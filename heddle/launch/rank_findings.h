#pragma once

#include "heddle/launch/board/board.h"
#include "heddle/launch/value_checks.h"
#include "heddle/report/progress.h"

namespace heddle::launch {

// Makes a fault or a warning of what ranks have found, unless it is waived or already known. The
// messages' fields are listed in launch.cc.
class RankFindings {
 public:
  RankFindings(bool strict, Progress& progress, std::vector<job::Fault>& warnings)
      : strict_(strict), progress_(progress), warnings_(warnings) {}

  // A "fault" or a "suspicion".
  void Add(Board& board, int rank, const std::vector<std::string>& fields);
  // A "sample" or a "coincidence".
  void AddSample(Board& board, int rank, const std::vector<std::string>& fields);
  void Warn(job::Fault warning);

  const ValueChecks& values() const { return values_; }

 private:
  // Only the first suspicion with each `key` is shown.
  void Suspect(Board& board, job::Fault finding, const std::string& key);

  bool strict_;
  Progress& progress_;
  std::vector<job::Fault>& warnings_;
  ValueChecks values_;
};

}  // namespace heddle::launch
