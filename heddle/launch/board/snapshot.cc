#include "heddle/launch/board/snapshot.h"

#include <filesystem>
#include <map>

#include "heddle/launch/board/signature.h"
#include "heddle/launch/board/stack_dumps.h"

namespace heddle::launch {
namespace {

job::RankStatus StatusOf(const RankSlot& slot) {
  if (slot.end == RankEnd::kNotYet)
    return slot.is_blocked ? job::RankStatus::kBlocked : job::RankStatus::kRunning;
  return slot.end == RankEnd::kClean ? job::RankStatus::kExited : job::RankStatus::kFailed;
}

void AddGroup(const GroupQueues& queues, job::JobState& state) {
  const int index = static_cast<int>(state.groups.size());
  job::Group& group = state.groups.emplace_back(ToGroup(queues));
  for (int position = 0; position < queues.size; ++position) {
    group.last_sequences.push_back(queues.last_sequences[position]);
    for (const CallQueue* queue : {&queues.collectives[position], &queues.messages[position]}) {
      for (const PostedCall* at = queue->front(); at != nullptr; at = at->next.get()) {
        job::Call& call = state.calls.emplace_back(ToCall(*at));
        call.group = index;
        call.status = at->is_awaited ? job::CallStatus::kAwaited : job::CallStatus::kPosted;
      }
    }
  }
}

// A script may remove the folder that it runs in. Stacks then show whole paths.
std::string WorkingFolder() {
  std::error_code is_gone;
  return std::filesystem::current_path(is_gone);
}

}  // namespace

job::Group ToGroup(const GroupQueues& group) {
  return {.key = group.key.get(),
          .name = group.name.get(),
          .ranks = {group.ranks.get(), group.ranks.get() + group.size},
          .is_nccl = group.is_nccl};
}

job::Call ToCall(const PostedCall& posted) {
  job::Call call = ParseSignature(posted.signature.get());
  call.rank = posted.rank;
  call.sequence = posted.sequence;
  call.is_finite = posted.is_finite;
  call.site = posted.site.get();
  if (posted.kind == CallKind::kAllToAll) {
    for (int i = 0; i < posted.inputs; ++i) call.bytes_to_send.push_back(posted.input_bytes(i));
    call.bytes_to_receive.assign(posted.output_bytes.get(),
                                 posted.output_bytes.get() + posted.outputs);
  }
  return call;
}

job::JobState TakeSnapshot(Board& board) {
  job::JobState state{.working_folder = WorkingFolder()};
  std::map<int, std::string> stack_files_of_killed;
  {
    const std::lock_guard guard(board);
    for (int rank = 0; rank < board.ranks(); ++rank) {
      const RankSlot& slot = board.slot(rank);
      state.ranks.push_back({.status = StatusOf(slot),
                             .leeway = slot.leeway,
                             .ending = slot.ending.text(),
                             .ending_site = slot.ending_site.text(),
                             .last_call_site = slot.last_call_site.text()});
      if (slot.end == RankEnd::kKilled) stack_files_of_killed[rank] = slot.stack_file.text();
    }
    for (const GroupQueues* group : board.groups()) AddGroup(*group, state);
  }
  for (const auto& [rank, file] : stack_files_of_killed)
    state.ranks[rank].stack = ReadStackDump(file);
  return state;
}

void AddStacks(Board& board, const std::vector<int>& ranks, job::JobState& state) {
  for (const int rank : ranks) {
    std::unique_lock guard(board);
    const int pid = board.slot(rank).pid;
    const std::string file = board.slot(rank).stack_file.text();
    guard.unlock();
    if (pid <= 0 || file.empty()) {
      state.ranks[rank].why_no_stack = "it has not joined the job yet";
    } else if (std::optional<pyhost::Stack> stack = RequestStackDump(pid, file)) {
      state.ranks[rank].stack = std::move(*stack);
    } else {
      state.ranks[rank].why_no_stack = "it does not answer; it may be stopped";
    }
  }
}

}  // namespace heddle::launch
