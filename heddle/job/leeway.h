#pragma once

// Deadlocks that a job escapes on NCCL, for as long as its luck holds.

#include <vector>

#include "heddle/job/fault.h"
#include "heddle/job/job_state.h"

namespace heddle::job {

// The deadlocked ranks whose leeway might break the cycle. If there are none, the hang is certain.
std::vector<int> FindRanksThatMayGoOn(const JobState& state);

// The warning for a job that has escaped `deadlock` by `leeway`.
Fault DescribeEscape(Fault deadlock, Leeway leeway);

}  // namespace heddle::job
