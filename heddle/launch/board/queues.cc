#include "heddle/launch/board/queues.h"

#include <algorithm>

#include "heddle/launch/board/snapshot.h"

namespace heddle::launch {
namespace {

bool Fits(const PostedCall& send, const PostedCall& receive) {
  return send.kind == CallKind::kSend && receive.kind == CallKind::kReceive &&
         send.tag == receive.tag && send.peer == receive.position &&
         (receive.peer == kAnySender || receive.peer == send.position);
}

PostedMatch MatchCollective(PostedCall& posted) {
  GroupQueues& group = *posted.group.get();
  posted.sequence = ++group.last_sequences[posted.position];
  if (group.collectives[posted.position].front() == nullptr) ++group.nonempty_collective_queues;
  group.collectives[posted.position].Push(posted);
  PostedMatch match;
  if (group.nonempty_collective_queues < group.size) return match;
  for (int position = 0; position < group.size; ++position) {
    CallQueue& queue = group.collectives[position];
    match.push_back(queue.front());
    queue.Remove(*match.back());
    if (queue.front() == nullptr) --group.nonempty_collective_queues;
  }
  return match;
}

PostedMatch MatchMessage(PostedCall& posted) {
  const GroupQueues& group = *posted.group.get();
  for (int position = 0; position < group.size; ++position) {
    if (posted.peer != kAnySender && posted.peer != position) continue;
    CallQueue& queue = group.messages[position];
    for (PostedCall* other = queue.front(); other != nullptr; other = other->next.get()) {
      if (!Fits(posted, *other) && !Fits(*other, posted)) continue;
      queue.Remove(*other);
      return posted.kind == CallKind::kSend ? std::vector{&posted, other}
                                            : std::vector{other, &posted};
    }
  }
  group.messages[posted.position].Push(posted);
  return {};
}

// Null if the rank is not of the group, or has no call there that lacks its partners.
const PostedCall* FirstQueued(const GroupQueues& group, int rank) {
  for (int position = 0; position < group.size; ++position) {
    if (group.ranks[position] == rank) return group.collectives[position].front();
  }
  return nullptr;
}

job::Fault DescribeOppositeOrders(const PostedCall& overtaken, const PostedCall& after_it,
                                  const PostedCall& before_it) {
  const auto step = [](const char* when, const PostedCall& call) {
    return job::Activity{call.rank, when + job::Describe(ToCall(call), ToGroup(*call.group.get())),
                         call.site.get()};
  };
  return job::MakeFault(
      job::FaultKind::kMayHang, {overtaken.rank, before_it.rank},
      "two groups' collectives come in opposite orders, and NCCL may not run them at once",
      {step("first ", overtaken), step("then ", after_it), step("first ", before_it)});
}

}  // namespace

PostedMatch Enqueue(Board& board, PostedCall& posted) {
  const bool is_collective = !posted.is_point_to_point();
  if (is_collective) ++board.slot(posted.rank).queued_collectives;
  PostedMatch match = is_collective ? MatchCollective(posted) : MatchMessage(posted);
  for (PostedCall* matched : match) {
    matched->state = PostedCall::State::kMatched;
    RankSlot& slot = board.slot(matched->rank);
    slot.is_blocked = false;
    if (is_collective) --slot.queued_collectives;
  }
  return match;
}

std::optional<job::Fault> FindOppositeOrders(const Board& board, const PostedMatch& match) {
  for (const PostedCall* call : match) {
    if (call->is_point_to_point() || !call->group->is_nccl) break;
    if (board.slot(call->rank).queued_collectives == 0) continue;
    for (const GroupQueues* group : board.groups()) {
      if (!group->is_nccl || group->nonempty_collective_queues == 0) continue;
      const PostedCall* overtaken = FirstQueued(*group, call->rank);
      if (overtaken == nullptr || overtaken->ticket > call->ticket) continue;
      for (int position = 0; position < group->size; ++position) {
        if (group->collectives[position].front() != nullptr) continue;
        const auto other = std::ranges::find(match, group->ranks[position], &PostedCall::rank);
        if (other != match.end()) return DescribeOppositeOrders(*overtaken, *call, **other);
      }
    }
  }
  return std::nullopt;
}

}  // namespace heddle::launch
