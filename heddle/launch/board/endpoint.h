#pragma once

#include <functional>
#include <map>
#include <memory>

#include "heddle/launch/board/staging.h"

namespace heddle::launch {

// One rank's end of the board: it posts that rank's calls, matches them with the other ranks', and
// waits for them. All methods are thread-safe. Once the job has a fault, those that post or wait
// throw PeerError with its message.
class Endpoint {
 public:
  using Ticket = int64_t;

  struct Options {
    bool strict = false;  // What is only suspicious is a fault rather than a warning.
    // Without a launcher nobody notes the end of a rank that crashes, so its peers look.
    bool watches_peers = false;
    std::string stack_file;
    std::function<void(const job::Fault&)> warn;
  };

  Endpoint(Board& board, int rank, Options options);

  // `ranks` holds this one. Calls match if `key` and `ranks` are the same. `name` is for messages.
  GroupQueues& Join(std::string_view key, std::string_view name, const std::vector<int>& ranks,
                    bool is_nccl = false);

  // Reads the inputs, and waits for no other rank. The outputs must live until Await has returned
  // true, and so must `sender`, where a receive notes the position that it came from.
  Ticket Post(GroupQueues& group, const CallArguments& call, int64_t* sender = nullptr);

  // Writes or enqueues the outputs once the call is matched. False if it is not, after `seconds`.
  bool Await(Ticket ticket, double seconds);

  // The first ticket for which Await would not wait, apart from those that are being awaited.
  std::optional<Ticket> NextReady(double seconds);

  // Changes whenever a call of this rank is matched.
  uint32_t epoch() const { return slot_.wakeups; }

  struct Waits {
    std::span<const Ticket> awaited;
    bool nothing_else_runs;  // In this rank, since `epoch`.
    uint32_t epoch;
    job::Leeway leeway = job::Leeway::kNone;  // Of the first awaited call.
  };

  // For a wait that lasts. Tells the other ranks what this one waits for, and then raises the fault
  // if the job can never go on. Returns whether this rank is to use its leeway.
  bool CheckForHang(const Waits& waits);

  // Names the ranks that this one waits for, with their stacks, as a fault or as a warning.
  void ReportStall(double seconds, bool is_fault);

  // Says where and how this rank ends. It first lets the others finish reading its GPU memory.
  void Leave(RankEnd end, std::string_view ending, std::string_view site);

 private:
  struct Pending;
  // A delivered call whose copies on the GPU may still be reading the staging buffers.
  struct CopyInFlight {
    EventPtr end;
    PostedMatch match;
  };

  // The part of the rank whose call, `own`, has completed `match`.
  void Lead(const CallArguments& call, const PostedMatch& match, PostedCall& own);
  void CompareCalls(const PostedMatch& match);
  // These two do nothing with what is absent or waived.
  void Raise(const std::optional<job::Fault>& fault);
  void Suspect(const std::optional<job::Fault>& suspicion);
  void Deliver(Pending& pending);
  // Returns whether none is left.
  bool RetireEndedCopies();
  std::shared_ptr<Pending> Find(Ticket ticket);
  bool SleepUntil(const std::function<bool()>& holds, double seconds);
  void PublishWaits(const Waits& waits);
  void NoteDeadPeers();
  void ThrowIfFaulty();

  Board& board_;
  const int rank_;
  RankSlot& slot_;
  const Options options_;
  Staging staging_;

  std::mutex mutex_;
  Ticket last_ticket_ = 0;
  std::map<Ticket, std::shared_ptr<Pending>> pending_;
  std::vector<CopyInFlight> copies_in_flight_;
  std::optional<double> hang_first_seen_;
};

}  // namespace heddle::launch
