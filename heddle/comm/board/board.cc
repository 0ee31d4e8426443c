#include "heddle/comm/board/board.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/futex.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstring>

#include "heddle/comm/board/verdict.h"
#include "heddle/core/descriptor.h"
#include "heddle/core/error.h"
#include "heddle/core/machine.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"

namespace heddle::comm {
namespace {

constexpr int64_t kAlignment = 256;

struct Topic {
  Link<Topic> next;
  Link<const char> text;
};

template <typename T>
T* New(Board& board, int64_t count = 1) {
  T* items = reinterpret_cast<T*>(board.Allocate(count * int64_t{sizeof(T)}));
  std::uninitialized_default_construct_n(items, count);
  return items;
}

}  // namespace

struct Board::Header {
  pthread_mutex_t mutex;
  int ranks = 0;
  std::atomic<int64_t> used = RoundUp(sizeof(Header), kAlignment);
  Link<Seat> seats;
  Link<Group> groups;
  Link<Topic> topics;
  Link<const char> fault;
  std::atomic<size_t> fault_bytes = 0;
};

void Queue::Push(Entry& entry) {
  (back_.get() != nullptr ? back_->next : front_).Set(&entry);
  back_.Set(&entry);
}

void Queue::Remove(const Entry& entry) {
  Entry* before = nullptr;
  for (Entry* at = front(); at != &entry; at = at->next.get()) before = at;
  (before != nullptr ? before->next : front_).Set(entry.next.get());
  if (back_.get() == &entry) back_.Set(before);
}

Board::Board(int ranks)
    : memory_(CpuDevice().NewSharedMemory(CpuDevice().info().memory_bytes)),
      header_(new (memory_.data.get()) Header) {
  if (ranks < 1 || ranks > kMostRanks)
    throw UsageError(fmt::format("a job has 1 to {} ranks, not {}", kMostRanks, ranks));
  // Robust, so that a rank that is killed with the lock does not silence the report of its death.
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&header_->mutex, &attributes);
  pthread_mutexattr_destroy(&attributes);
  fchmod(memory_.descriptor, S_IRUSR | S_IWUSR);
  header_->ranks = ranks;
  header_->seats.Set(New<Seat>(*this, ranks));
}

Board::Board(const std::string& address) {
  const std::vector<std::string_view> parts = Split(address, " ");
  const Descriptor file(open(std::string(parts.at(0)).c_str(), O_RDWR | O_CLOEXEC));
  struct stat status {};
  if (!file.is_open() || fstat(file.get(), &status) != 0 || parts.at(1) != BootId() ||
      parts.at(2) != std::to_string(status.st_ino)) {
    throw PeerError(
        "cannot open the job's shared memory: heddle's backend needs all ranks on one host, in one "
        "container and under one user");
  }
  memory_ = CpuDevice().OpenSharedMemory({.bytes = status.st_size, .descriptor = file.get()});
  header_ = reinterpret_cast<Header*>(memory_.data.get());
}

std::string Board::address() const {
  struct stat status {};
  fstat(memory_.descriptor, &status);
  return fmt::format("/proc/{}/fd/{} {} {}", getpid(), memory_.descriptor, BootId(), status.st_ino);
}

int Board::ranks() const { return header_->ranks; }

void Board::lock() {
  if (pthread_mutex_lock(&header_->mutex) == EOWNERDEAD) pthread_mutex_consistent(&header_->mutex);
}

void Board::unlock() { pthread_mutex_unlock(&header_->mutex); }

std::byte* Board::Allocate(int64_t bytes) {
  bytes = RoundUp(bytes, kAlignment);
  int64_t start = header_->used;
  do {
    if (bytes > memory_.bytes - start) {
      throw OutOfMemoryError(fmt::format("the calls in flight need over the machine's {} of memory",
                                         FormatBytes(memory_.bytes)));
    }
  } while (!header_->used.compare_exchange_weak(start, start + bytes));
  return memory_.data.get() + start;
}

const char* Board::Keep(std::string_view text) {
  char* kept = New<char>(*this, std::ssize(text) + 1);
  text.copy(kept, text.size());
  return kept;
}

Seat& Board::seat(int rank) const { return header_->seats[rank]; }

std::vector<Group*> Board::groups() const {
  std::vector<Group*> all;
  for (Group* group = header_->groups.get(); group != nullptr; group = group->next.get())
    all.push_back(group);
  return all;
}

Group& Board::FindGroup(std::string_view key, std::string_view name,
                        const std::vector<int>& ranks) {
  for (Group* group : groups()) {
    const int* members = group->ranks.get();
    if (group->key.get() == key &&
        std::equal(ranks.begin(), ranks.end(), members, members + group->size)) {
      return *group;
    }
  }
  Group& group = *New<Group>(*this);
  group.key.Set(Keep(key));
  group.name.Set(Keep(name));
  group.size = static_cast<int>(ranks.size());
  group.ranks.Set(New<int>(*this, group.size));
  std::copy(ranks.begin(), ranks.end(), group.ranks.get());
  group.collectives.Set(New<Queue>(*this, group.size));
  group.messages.Set(New<Queue>(*this, group.size));
  group.next.Set(header_->groups.get());
  header_->groups.Set(&group);
  return group;
}

void Board::NoteEnd(int rank, Seat::End end, std::string_view ending) {
  const std::lock_guard guard(*this);
  Seat& ended = seat(rank);
  // What a rank said of its own failure tells more than its exit status.
  if (ended.end == Seat::End::kFailed) return;
  ended.end = end;
  ended.ending.Set(ending);
}

void Board::Raise(const JobFault& fault) {
  const std::string packed = PackFault(fault);
  {
    const std::lock_guard guard(*this);
    if (has_fault()) return;
    header_->fault.Set(Keep(packed));
    header_->fault_bytes = packed.size();
  }
  for (int rank = 0; rank < ranks(); ++rank) Ring(rank);
}

bool Board::has_fault() const { return header_->fault_bytes != 0; }

std::optional<JobFault> Board::fault() {
  if (!has_fault()) return std::nullopt;
  return UnpackFault({header_->fault.get(), header_->fault_bytes});
}

bool Board::IsFirstToTell(std::string_view topic) {
  const std::lock_guard guard(*this);
  for (const Topic* told = header_->topics.get(); told != nullptr; told = told->next.get()) {
    if (told->text.get() == topic) return false;
  }
  Topic& told = *New<Topic>(*this);
  told.text.Set(Keep(topic));
  told.next.Set(header_->topics.get());
  header_->topics.Set(&told);
  return true;
}

void Board::Ring(int rank) const {
  Seat& rung = seat(rank);
  ++rung.bell;
  if (rung.sleepers > 0) syscall(SYS_futex, &rung.bell, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

void Board::Sleep(int rank, uint32_t heard, double seconds) const {
  Seat& own = seat(rank);
  const auto whole = static_cast<time_t>(seconds);
  const timespec limit{whole, static_cast<int64_t>((seconds - static_cast<double>(whole)) * 1e9)};
  ++own.sleepers;
  syscall(SYS_futex, &own.bell, FUTEX_WAIT, heard, &limit, nullptr, 0);
  --own.sleepers;
}

}  // namespace heddle::comm
