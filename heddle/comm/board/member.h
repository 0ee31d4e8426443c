#pragma once

#include <functional>
#include <map>
#include <memory>

#include "heddle/comm/board/parcels.h"

namespace heddle::comm {

// One process's part in a job whose ranks each run their own code. All methods are thread-safe.
// Once the job has a fault, those that post or wait throw PeerError with its message.
class Member {
 public:
  using Ticket = int64_t;

  struct Options {
    bool strict = false;  // Differing call sites are a fault rather than a warning.
    // Without a launcher nobody notes the end of a rank that crashes, so its peers look.
    bool watches_peers = false;
    std::string stack_file;
    std::function<void(const JobFault&)> warn;
  };

  Member(Board& board, int rank, Options options);

  // `ranks` holds this one. Calls meet if `key` and `ranks` are the same. `name` is for messages.
  Group& Join(std::string_view key, std::string_view name, const std::vector<int>& ranks);

  // Reads the inputs, and waits for no other rank. The outputs must live until Await has returned
  // true, and so must `sender`, where a receive notes the position that it came from.
  Ticket Post(Group& group, const Call& call, int64_t* sender = nullptr);

  // Writes or enqueues the outputs once the call is matched. False if it is not, after `seconds`.
  bool Await(Ticket ticket, double seconds);

  // The first ticket for which Await would not wait, apart from those that are being awaited.
  std::optional<Ticket> NextReady(double seconds);

  // Changes whenever a call of this rank is matched.
  uint32_t epoch() const { return seat_.bell; }

  // For a wait that lasts. Says what this process waits for, and whether nothing else has run in it
  // since `epoch`; and raises the fault if the job can never get on.
  void Review(std::span<const Ticket> awaited, bool nothing_else_runs, uint32_t epoch);

  // Names the ranks that this one waits for, with their stacks, as a fault or as a warning.
  void ReportStall(double seconds, bool is_fault);

  // Says where and how this rank ends. It first lets the others finish reading its GPU memory.
  void Leave(Seat::End end, std::string_view ending, std::string_view site);

 private:
  struct Pending;
  // A delivered call whose copies may still be reading the parcels.
  struct Reading {
    EventPtr end;
    std::vector<Entry*> meeting;
  };

  std::vector<Entry*> MatchCollective(Entry& entry);
  std::vector<Entry*> MatchMessage(Entry& entry);
  void Chair(const Call& call, const std::vector<Entry*>& meeting, Entry& own);
  void Deliver(Pending& pending);
  // Whether none is left.
  bool ForgetEndedReadings();
  std::shared_ptr<Pending> Find(Ticket ticket);
  bool SleepUntil(const std::function<bool()>& holds, double seconds);
  void NoteDeadPeers();
  void ThrowIfFaulty();

  Board& board_;
  const int rank_;
  Seat& seat_;
  const Options options_;
  Parcels parcels_;

  std::mutex mutex_;
  Ticket last_ticket_ = 0;
  std::map<Ticket, std::shared_ptr<Pending>> pending_;
  std::vector<Reading> readings_;
  std::optional<double> hopeless_since_;
};

}  // namespace heddle::comm
