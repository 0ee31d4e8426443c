#pragma once

// From a JobState to its fault. These functions do no I/O and read no clock, so equal states give
// equal faults. They throw Error if the state is not valid.

#include <optional>
#include <vector>

#include "heddle/job/fault.h"
#include "heddle/job/job_state.h"

namespace heddle::job {

// The first of these that the state shows, since the later ones tend to follow from the earlier:
//   mismatch, not_finite  matched calls that do not fit together
//   exit, crash           a call that needs a rank which has ended
//   deadlock              a cycle of waits that no running or unknown rank can break
//   stall, silent         as FindStall
std::optional<Fault> FindFault(const JobState& state);

// Nothing unless a rank has timed out. Blames the running ranks that it waits for, directly or
// through others. If there are none, it blames the unknown ones, and the fault is `silent`.
std::optional<Fault> FindStall(const JobState& state);

// The ranks whose stacks FindStall would show, for a source that has to ask for each.
std::vector<int> RanksWhoseStacksAreShown(const JobState& state);

// Blames `failed`, whether or not another rank needs them, and says what the others wait in.
Fault DescribeCrash(const JobState& state, const std::vector<int>& failed);

// Whether every rank is blocked or has ended, so that a later state would show nothing more.
bool IsSettled(const JobState& state);

}  // namespace heddle::job
