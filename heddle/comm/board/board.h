#pragma once

// The memory that the processes of one job share: who they are, which calls wait for a partner, the
// data of those on the CPU, and the first fault. It is one sparse memfd, so it has no name that
// another user could open, costs only the pages in use, and goes with the last process.

#include <pthread.h>

#include <atomic>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "heddle/comm/board/call.h"
#include "heddle/comm/board/fault.h"
#include "heddle/device/device.h"

namespace heddle::comm {

// A pointer within the board, which each process maps at an address of its own.
template <typename T>
class Link {
 public:
  Link() = default;
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;

  void Set(const T* target) {
    distance_ = target == nullptr
                    ? 0
                    : reinterpret_cast<const char*>(target) - reinterpret_cast<const char*>(this);
  }
  T* get() const {
    char* here = const_cast<char*>(reinterpret_cast<const char*>(this));
    return distance_ == 0 ? nullptr : reinterpret_cast<T*>(here + distance_);
  }
  T* operator->() const { return get(); }
  T& operator[](int64_t index) const { return get()[index]; }

 private:
  ptrdiff_t distance_ = 0;
};

// Text that is cut to fit.
template <size_t kRoom>
class FixedText {
 public:
  void Set(std::string_view text) { size_ = text.copy(letters_, kRoom); }
  std::string text() const { return {letters_, size_}; }

 private:
  size_t size_ = 0;
  char letters_[kRoom];
};

struct Group;

// A call as the other ranks see it. Its owner writes it before it is queued.
struct Entry {
  enum class State : uint8_t { kQueued, kMatched, kReady, kReleased };

  std::atomic<State> state = State::kQueued;
  bool is_awaited = false;
  bool is_finite;
  CallKind kind;
  int rank, position, peer, tag;
  Link<Group> group;
  Link<Entry> next;
  Link<const char> terms, description, site;

  // Input i lies between starts[i] and starts[i + 1] of the parcel. That is on the board, or else
  // in the GPU memory that `token` opens.
  int inputs, outputs;
  Link<int64_t> starts, output_bytes;
  Link<std::byte> parcel;
  FixedText<64> token;

  // The entry that completed a match chairs it: it lists all by position, and counts them out.
  Link<Entry> chair;
  Link<Link<Entry>> roster;
  std::atomic<int> unread = 0;

  bool is_message() const { return kind == CallKind::kSend || kind == CallKind::kReceive; }
  int64_t input_bytes(int index) const { return starts[index + 1] - starts[index]; }
};

class Queue {
 public:
  Entry* front() const { return front_.get(); }
  void Push(Entry& entry);
  void Remove(const Entry& entry);

 private:
  Link<Entry> front_, back_;
};

struct Group {
  Link<Group> next;
  Link<const char> key, name;
  int size = 0;
  Link<int> ranks;
  Link<Queue> collectives;  // For each position. Their fronts match once none is empty.
  Link<Queue> messages;     // For each position, its sends and receives.
  int queues_in_use = 0;
};

struct Seat {
  enum class End : uint8_t { kNotYet, kClean, kFailed };

  std::atomic<uint32_t> bell = 0;  // A futex. It rings when a call of this rank gets on.
  std::atomic<int> sleepers = 0;
  int pid = 0;
  bool is_blocked = false;  // Nothing in it runs until one of its awaited entries is matched.
  End end = End::kNotYet;
  FixedText<200> ending;      // "exited with status 3".
  FixedText<1000> last_site;  // Of its latest call, or where it ended.
  bool ended_at_site = false;
  FixedText<400> stack_file;  // Where it writes its stack; see stacks.h.
};

// All but the atomics is guarded by the board's own lock.
class Board {
 public:
  static constexpr int kMostRanks = 1024;

  explicit Board(int ranks);
  // Opens another process's. Throws PeerError if that is on another host or is another user's.
  explicit Board(const std::string& address);

  // Valid while the process that made the board lives.
  std::string address() const;
  int ranks() const;

  // NOLINTBEGIN(readability-identifier-naming): for std::lock_guard.
  void lock();
  void unlock();
  // NOLINTEND(readability-identifier-naming)

  // Zeroed, aligned to 256 bytes, and never taken back. Needs no lock. Throws OutOfMemoryError.
  std::byte* Allocate(int64_t bytes);

  Seat& seat(int rank) const;
  std::vector<Group*> groups() const;
  // The same key and ranks give the same group in every process.
  Group& FindGroup(std::string_view key, std::string_view name, const std::vector<int>& ranks);

  // These take the lock themselves.
  void NoteEnd(int rank, Seat::End end, std::string_view ending);
  // Keeps only the first fault, because later ones tend to follow from it, and wakes everybody.
  void Raise(const JobFault& fault);
  std::optional<JobFault> fault();
  bool has_fault() const;
  // True for the first caller with that topic.
  bool IsFirstToTell(std::string_view topic);

  void Ring(int rank) const;
  // Returns when the bell no longer reads `heard`, at the latest after `seconds`.
  void Sleep(int rank, uint32_t heard, double seconds) const;

 private:
  struct Header;
  const char* Keep(std::string_view text);

  SharedMemory memory_;
  Header* header_;
};

}  // namespace heddle::comm
