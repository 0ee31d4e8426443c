#pragma once

// The board as a source of job::JobState: these copy what is in shared memory into plain values.

#include "heddle/job/job_state.h"
#include "heddle/launch/board/board.h"

namespace heddle::launch {

// Every rank, every group, and the calls that are not yet matched. A rank that was killed comes
// with the stack that it left. Takes the board's lock.
job::JobState TakeSnapshot(Board& board);

// Asks those of `ranks` that have started for their present stacks, which takes a moment for each.
void AddStacks(Board& board, const std::vector<int>& ranks, job::JobState& state);

// These two read only what does not change once it is posted, so they need no lock.
job::Group ToGroup(const GroupQueues& group);
job::Call ToCall(const PostedCall& posted);

}  // namespace heddle::launch
