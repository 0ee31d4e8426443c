#pragma once

// What is known about a distributed job at one moment, as plain values. A source, such as the
// launcher's shared memory, fills a JobState; analysis.h finds the fault in it.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "heddle/pyhost/stacks.h"

namespace heddle::job {

enum class RankStatus : uint8_t {
  kUnknown,  // The source has no trace of it, so it may have made any call.
  kRunning,  // It may yet make any call.
  kBlocked,  // Nothing in it runs until one of its awaited calls is matched.
  kExited,   // It has ended without an error.
  kFailed,   // It raised, was killed, or exited with an error.
};

// How NCCL might let a blocked rank go on, where the source holds it up.
enum class Leeway : uint8_t {
  kNone,
  kHost,         // Its call holds up only the stream, so its host could go on to calls on gloo.
  kOtherStream,  // The same on a side stream, so it could go on to calls on NCCL as well.
  kBuffer,       // What it sends fits NCCL's buffers, so its call could end without a partner.
};

struct Rank {
  RankStatus status = RankStatus::kUnknown;
  Leeway leeway = Leeway::kNone;
  std::string ending;          // How it ended, as in "exited with status 3".
  std::string ending_site;     // Where it ended, if that is known.
  std::string last_call_site;  // Reports fall back on this.
  // Where it is now or, if it has failed, where it died. Sources need it only for ranks to blame.
  pyhost::Stack stack;
  std::string why_no_stack;  // As in "it has not joined the job yet".
  // Set if it has waited for longer than it should have to, and then to the seconds so far.
  std::optional<double> timed_out_after;

  bool has_ended() const { return status == RankStatus::kExited || status == RankStatus::kFailed; }
};

struct Group {
  std::string key;   // The framework's name for it. Groups with different ranks may share one.
  std::string name;  // For messages, as in "group tp of ranks 0..3". Empty for the default group.
  std::vector<int> ranks;
  // For each of `ranks`, the sequence number of its latest collective in this group. A source that
  // has lost old calls says here how far each rank got. If empty, the listed calls alone count.
  std::vector<int64_t> last_sequences;
  bool is_nccl = false;
};

// How a call moves data. With n ranks in the group, and `me` this one's position, each output is:
enum class CallKind : uint8_t {
  kBarrier,
  kAllReduce,      // the reduction of every rank's input
  kReduce,         // the same, at the root alone
  kReduceScatter,  // the reduction of every rank's input number `me`, of n
  kBroadcast,      // the root's input
  kScatter,        // the root's input number `me`, of n
  kGather,         // n of them, or none: number j is rank j's input. An all-gather has no root.
  kAllToAll,       // n of them: number j is rank j's input number `me`, of n
  kSend,
  kReceive,
};

constexpr bool IsPointToPoint(CallKind kind) {
  return kind == CallKind::kSend || kind == CallKind::kReceive;
}

enum class CallStatus : uint8_t {
  kPosted,   // It has not completed, but its rank does not wait for it yet.
  kAwaited,  // Its rank waits for it.
  kCompleted,
};

// One rank's call of a collective or a point-to-point operation. A source leaves empty what it does
// not record, and does so for all ranks alike.
struct Call {
  int rank = 0;
  int group = 0;  // An index into JobState::groups.
  // A rank's collectives count from 1 in each group, and those with the same number are matched.
  // Sends and receives count from 1 for each group, sender, receiver and tag; 0 marks one that is
  // known to have no partner yet.
  int64_t sequence = 0;
  CallStatus status = CallStatus::kAwaited;

  CallKind kind = CallKind::kBarrier;
  std::string operation;  // The framework's name, such as "all_gather_into_tensor".
  std::string reduce_op;
  // The root or the other end, as a rank of the job. A receive without one takes any sender.
  std::optional<int> peer;
  int tag = 0;
  std::string dtype;
  std::vector<std::vector<int64_t>> shapes;  // One for each tensor, or one that they all have.
  std::string device;                        // The kind of device, such as "cuda".
  std::string gpu;                           // As in "GPU 3 of node 1", where that is known.
  // It stands for NCCL's making of a communicator, which any first call takes part in.
  bool is_setup = false;
  bool is_shadow = false;  // Its rank has run out of data, and only answers the others' calls.
  // Of an all-to-all, for each of the group's ranks.
  std::vector<int64_t> bytes_to_send, bytes_to_receive;
  bool is_finite = true;     // False if its inputs are known to hold a NaN or an Inf.
  std::string site;          // As file:line.
  std::string subject;       // What it is for, as in "the gradient of head.weight".
  std::string library_site;  // Where a library made it, on behalf of `site`.
  std::string script_site;  // The main script's line that led to `site`, if that is another file's.
};

struct JobState {
  std::vector<Rank> ranks;  // Indexed by rank.
  std::vector<Group> groups;
  // Every call that has not completed, and as many completed ones as the source has kept. A rank's
  // calls in one group are in the order in which it made them.
  std::vector<Call> calls;
  std::string working_folder;  // The files of stacks are shown relative to it.
};

// "all_reduce(sum) of float32[8, 32]", "recv of int64[2] from rank 3 with tag 7".
std::string Describe(const Call& call);

// The same, followed by what is known of the group, the subject and the other frames.
std::string Describe(const Call& call, const Group& group);

// Throws Error if a group or a call names a rank or a group that `state` lacks.
void Validate(const JobState& state);

}  // namespace heddle::job
