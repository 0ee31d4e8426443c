#include "heddle/launch/board/board.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/futex.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstring>

#include "heddle/core/channel.h"
#include "heddle/core/descriptor.h"
#include "heddle/core/error.h"
#include "heddle/core/machine.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"
#include "heddle/launch/board/packed_fault.h"

namespace heddle::launch {
namespace {

constexpr int64_t kAlignment = 256;

// Every rank maps the whole board, beside PyTorch and the job's own tensors.
constexpr rlim_t kPartsOfLimitedAddressSpace = 8;

int64_t Capacity() {
  rlim_t bytes = CpuDevice().info().memory_bytes;
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) == 0)
    bytes = std::min(bytes, limit.rlim_cur / kPartsOfLimitedAddressSpace);
  return static_cast<int64_t>(bytes);
}

struct Topic {
  OffsetPtr<Topic> next;
  OffsetPtr<const char> text;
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
  OffsetPtr<RankSlot> slots;
  OffsetPtr<GroupQueues> groups;
  OffsetPtr<Topic> topics;
  OffsetPtr<const char> waivers;
  size_t waiver_bytes = 0;
  OffsetPtr<const char> fault;
  std::atomic<size_t> fault_bytes = 0;
};

void CallQueue::Push(PostedCall& call) {
  OffsetPtr<PostedCall>& link = back_.get() != nullptr ? back_->next : front_;
  link.Set(&call);
  back_.Set(&call);
}

void CallQueue::Remove(const PostedCall& call) {
  PostedCall* before = nullptr;
  for (PostedCall* at = front(); at != &call; at = at->next.get()) before = at;
  OffsetPtr<PostedCall>& link = before != nullptr ? before->next : front_;
  link.Set(call.next.get());
  if (back_.get() == &call) back_.Set(before);
}

Board::Board(int ranks, const std::vector<std::string>& waivers)
    : memory_(CpuDevice().NewSharedMemory(Capacity())), header_(new (memory_.data.get()) Header) {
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
  header_->slots.Set(New<RankSlot>(*this, ranks));
  const std::string packed = PackFields(waivers);
  header_->waivers.Set(StoreText(packed));
  header_->waiver_bytes = packed.size();
  ReadWaivers();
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
  ReadWaivers();
}

void Board::ReadWaivers() {
  const std::vector<std::string> texts =
      UnpackFields({header_->waivers.get(), header_->waiver_bytes}).value();
  for (const std::string& text : texts) waivers_.push_back(job::ParseWaiver(text));
}

bool Board::IsWaived(job::FaultKind kind, std::span<const std::string> sites) const {
  return job::IsWaived(waivers_, kind, sites);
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
      const bool is_limited = memory_.bytes < CpuDevice().info().memory_bytes;
      throw OutOfMemoryError(
          fmt::format("the calls in flight need over {}, which is {}", FormatBytes(memory_.bytes),
                      is_limited ? "their share of the address space that ulimit -v allows"
                                 : "all of the machine's memory"));
    }
  } while (!header_->used.compare_exchange_weak(start, start + bytes));
  return memory_.data.get() + start;
}

const char* Board::StoreText(std::string_view text) {
  char* stored = New<char>(*this, std::ssize(text) + 1);
  text.copy(stored, text.size());
  return stored;
}

RankSlot& Board::slot(int rank) const { return header_->slots[rank]; }

std::vector<GroupQueues*> Board::groups() const {
  std::vector<GroupQueues*> all;
  for (GroupQueues* group = header_->groups.get(); group != nullptr; group = group->next.get())
    all.push_back(group);
  return all;
}

GroupQueues& Board::FindOrAddGroup(std::string_view key, std::string_view name,
                                   const std::vector<int>& ranks) {
  for (GroupQueues* group : groups()) {
    const int* own = group->ranks.get();
    if (group->key.get() == key && std::equal(ranks.begin(), ranks.end(), own, own + group->size)) {
      return *group;
    }
  }
  GroupQueues& group = *New<GroupQueues>(*this);
  group.key.Set(StoreText(key));
  group.name.Set(StoreText(name));
  group.size = static_cast<int>(ranks.size());
  group.ranks.Set(New<int>(*this, group.size));
  std::copy(ranks.begin(), ranks.end(), group.ranks.get());
  group.last_sequences.Set(New<int64_t>(*this, group.size));
  std::fill_n(group.last_sequences.get(), group.size, 0);
  group.collectives.Set(New<CallQueue>(*this, group.size));
  group.messages.Set(New<CallQueue>(*this, group.size));
  group.next.Set(header_->groups.get());
  header_->groups.Set(&group);
  return group;
}

void Board::NoteEnd(int rank, RankEnd end, std::string_view ending) {
  const std::lock_guard guard(*this);
  RankSlot& ended = slot(rank);
  // What a rank said of its own failure tells more than its exit status.
  if (ended.end == RankEnd::kFailed || ended.end == RankEnd::kKilled) return;
  ended.end = end;
  ended.ending.Set(ending);
}

void Board::Raise(const job::Fault& fault) {
  const std::string packed = PackFault(fault);
  {
    const std::lock_guard guard(*this);
    if (has_fault()) return;
    header_->fault.Set(StoreText(packed));
    header_->fault_bytes = packed.size();
  }
  for (int rank = 0; rank < ranks(); ++rank) Wake(rank);
}

bool Board::has_fault() const { return header_->fault_bytes != 0; }

std::optional<job::Fault> Board::fault() {
  if (!has_fault()) return std::nullopt;
  return UnpackFault({header_->fault.get(), header_->fault_bytes});
}

bool Board::IsFirstToReport(std::string_view topic) {
  const std::lock_guard guard(*this);
  for (const Topic* reported = header_->topics.get(); reported != nullptr;
       reported = reported->next.get()) {
    if (reported->text.get() == topic) return false;
  }
  Topic& reported = *New<Topic>(*this);
  reported.text.Set(StoreText(topic));
  reported.next.Set(header_->topics.get());
  header_->topics.Set(&reported);
  return true;
}

void Board::Wake(int rank) const {
  RankSlot& woken = slot(rank);
  ++woken.wakeups;
  if (woken.sleepers > 0)
    syscall(SYS_futex, &woken.wakeups, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

void Board::Sleep(int rank, uint32_t seen, double seconds) const {
  RankSlot& own = slot(rank);
  const auto whole = static_cast<time_t>(seconds);
  const timespec limit{whole, static_cast<int64_t>((seconds - static_cast<double>(whole)) * 1e9)};
  ++own.sleepers;
  syscall(SYS_futex, &own.wakeups, FUTEX_WAIT, seen, &limit, nullptr, 0);
  --own.sleepers;
}

}  // namespace heddle::launch
