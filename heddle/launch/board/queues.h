#pragma once

// How posted calls find their partners. All of these need the board's lock.

#include <optional>

#include "heddle/launch/board/board.h"

namespace heddle::launch {

// Queues the call, and returns the match that it completes, which is otherwise empty.
PostedMatch Enqueue(Board& board, PostedCall& posted);

// A collective of another of NCCL's groups that one rank made before `match`, and another has yet
// to make. NCCL does not promise to run the two at once.
std::optional<job::Fault> FindOppositeOrders(const Board& board, const PostedMatch& match);

}  // namespace heddle::launch
