#include "heddle/comm/board/member.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "heddle/comm/board/verdict.h"
#include "heddle/comm/board/waits.h"
#include "heddle/core/deadline.h"
#include "heddle/core/error.h"
#include "heddle/core/machine.h"
#include "heddle/core/text.h"

namespace heddle::comm {
namespace {

// A hopeless wait is certain when it is first seen. The ranks that are still running get this long
// to arrive, so that the report can tell the odd ones from the rest.
constexpr double kSecondsForLatecomers = 0.5;

int MeetingSize(const Entry& entry) { return entry.is_message() ? 2 : entry.group->size; }

bool Fits(const Entry& send, const Entry& receive) {
  return send.kind == CallKind::kSend && receive.kind == CallKind::kReceive &&
         send.tag == receive.tag && send.peer == receive.position &&
         (receive.peer == kAnyMember || receive.peer == send.position);
}

// The last member to have read the parcels gives them back.
void CountOut(const std::vector<Entry*>& meeting) {
  if (--meeting[0]->chair->unread > 0) return;
  for (Entry* member : meeting) member->state = Entry::State::kReleased;
}

}  // namespace

struct Member::Pending {
  Call call;  // Without its inputs and its texts.
  std::vector<Piece> outputs;
  int64_t* sender;
  std::atomic<int> waiters = 0;

  std::mutex mutex;
  Entry* entry;
  std::atomic<bool> is_delivered = false;  // From then on `entry` may be another call's.

  bool IsReady() const { return is_delivered || entry->state >= Entry::State::kReady; }
};

Member::Member(Board& board, int rank, Options options)
    : board_(board),
      rank_(rank),
      seat_(board.seat(rank)),
      options_(std::move(options)),
      parcels_(board) {
  if (rank < 0 || rank >= board.ranks())
    throw UsageError(fmt::format("a job of {} has no rank {}", Count(board.ranks(), "rank"), rank));
  const std::lock_guard guard(board_);
  seat_.pid = getpid();
  seat_.stack_file.Set(options_.stack_file);
}

Group& Member::Join(std::string_view key, std::string_view name, const std::vector<int>& ranks) {
  const auto is_outside = [&](int rank) { return rank < 0 || rank >= board_.ranks(); };
  if (std::count(ranks.begin(), ranks.end(), rank_) != 1 ||
      std::any_of(ranks.begin(), ranks.end(), is_outside)) {
    throw UsageError(fmt::format("rank {} of {} cannot join a group of {}", rank_, board_.ranks(),
                                 NameRanks(ranks)));
  }
  const std::lock_guard guard(board_);
  return board_.FindGroup(key, name, ranks);
}

void Member::ThrowIfFaulty() {
  if (const std::optional<JobFault> fault = board_.fault())
    throw PeerError(fault->kind + ": " + fault->message);
}

std::vector<Entry*> Member::MatchCollective(Entry& entry) {
  Group& group = *entry.group.get();
  if (group.collectives[entry.position].front() == nullptr) ++group.queues_in_use;
  group.collectives[entry.position].Push(entry);
  std::vector<Entry*> meeting;
  if (group.queues_in_use < group.size) return meeting;
  for (int position = 0; position < group.size; ++position) {
    Queue& queue = group.collectives[position];
    meeting.push_back(queue.front());
    queue.Remove(*meeting.back());
    if (queue.front() == nullptr) --group.queues_in_use;
  }
  return meeting;
}

std::vector<Entry*> Member::MatchMessage(Entry& entry) {
  const Group& group = *entry.group.get();
  for (int position = 0; position < group.size; ++position) {
    if (entry.peer != kAnyMember && entry.peer != position) continue;
    Queue& queue = group.messages[position];
    for (Entry* other = queue.front(); other != nullptr; other = other->next.get()) {
      if (!Fits(entry, *other) && !Fits(*other, entry)) continue;
      queue.Remove(*other);
      return entry.kind == CallKind::kSend ? std::vector{&entry, other}
                                           : std::vector{other, &entry};
    }
  }
  group.messages[entry.position].Push(entry);
  return {};
}

Member::Ticket Member::Post(Group& group, const Call& call, int64_t* sender) {
  ThrowIfFaulty();
  if (call.peer >= group.size || call.peer < (call.kind == CallKind::kReceive ? kAnyMember : 0))
    throw UsageError(fmt::format("a group of {} has no rank {}", group.size, call.peer));
  Entry& entry = parcels_.Pack(call, std::max(group.size, 2));
  // This rank may wait for long from here on, and must not keep others from leaving meanwhile.
  PollUntil([&] { return ForgetEndedReadings() || board_.has_fault(); }, Deadline::Never());
  const int* ranks = group.ranks.get();
  entry.rank = rank_;
  entry.position = static_cast<int>(std::find(ranks, ranks + group.size, rank_) - ranks);
  entry.group.Set(&group);

  const auto pending = std::make_shared<Pending>();
  pending->outputs.assign(call.outputs.begin(), call.outputs.end());
  pending->call = {call.kind, call.dtype, call.op, call.peer, call.tag, call.gpu, call.stream};
  pending->call.outputs = pending->outputs;
  pending->sender = sender;
  pending->entry = &entry;
  std::unique_lock lock(mutex_);
  const Ticket ticket = ++last_ticket_;
  pending_[ticket] = pending;
  lock.unlock();

  std::unique_lock guard(board_);
  seat_.is_blocked = false;
  seat_.last_site.Set(call.site);
  const std::vector<Entry*> meeting =
      entry.is_message() ? MatchMessage(entry) : MatchCollective(entry);
  for (Entry* member : meeting) {
    member->state = Entry::State::kMatched;
    board_.seat(member->rank).is_blocked = false;
  }
  guard.unlock();
  if (!meeting.empty()) Chair(call, meeting, entry);
  return ticket;
}

void Member::Chair(const Call& call, const std::vector<Entry*>& meeting, Entry& own) {
  if (const auto fault = FindDisagreement(meeting)) {
    board_.Raise(*fault);
  } else if (const auto doubt = FindDifferentSites(meeting); doubt && options_.strict) {
    board_.Raise(*doubt);
  } else if (doubt) {
    std::vector<std::string> sites = doubt->sites;
    std::sort(sites.begin(), sites.end());
    if (board_.IsFirstToTell(heddle::Join(sites, "\n"))) options_.warn(*doubt);
  }
  ThrowIfFaulty();
  try {
    parcels_.Prepare(call, meeting, own);
  } catch (const Error& error) {
    board_.Raise(Accuse("crash", {rank_}, error.what(), {AttendanceOf(own)}));
    ThrowIfFaulty();
  }
  own.unread = MeetingSize(own);
  std::vector<int> ranks;
  for (size_t i = 0; i < meeting.size(); ++i) {
    own.roster[static_cast<int64_t>(i)].Set(meeting[i]);
    meeting[i]->chair.Set(&own);
    ranks.push_back(meeting[i]->rank);
  }
  for (Entry* member : meeting) member->state = Entry::State::kReady;
  for (const int rank : ranks) board_.Ring(rank);
}

void Member::Deliver(Pending& pending) {
  const std::lock_guard lock(pending.mutex);
  if (pending.is_delivered) return;
  const Entry& own = *pending.entry;
  const Entry& chair = *own.chair.get();
  std::vector<Entry*> meeting(MeetingSize(own));
  for (int i = 0; i < std::ssize(meeting); ++i) meeting[i] = chair.roster[i].get();
  EventPtr end = parcels_.Unpack(pending.call, meeting, own);
  if (pending.sender != nullptr) *pending.sender = meeting[0]->position;
  pending.is_delivered = true;
  if (!end) return CountOut(meeting);
  const std::lock_guard of_member(mutex_);
  readings_.push_back({std::move(end), std::move(meeting)});
}

bool Member::ForgetEndedReadings() {
  const std::lock_guard lock(mutex_);
  std::erase_if(readings_, [](const Reading& reading) {
    const bool has_ended = reading.end->IsDone();
    if (has_ended) CountOut(reading.meeting);
    return has_ended;
  });
  return readings_.empty();
}

std::shared_ptr<Member::Pending> Member::Find(Ticket ticket) {
  const std::lock_guard lock(mutex_);
  const auto found = pending_.find(ticket);
  return found == pending_.end() ? nullptr : found->second;
}

bool Member::SleepUntil(const std::function<bool()>& holds, double seconds) {
  for (const Deadline deadline = Deadline::After(seconds);;) {
    const uint32_t heard = epoch();
    if (holds()) return true;
    ThrowIfFaulty();
    if (deadline.expired()) return false;
    board_.Sleep(rank_, heard, deadline.seconds_left());
  }
}

bool Member::Await(Ticket ticket, double seconds) {
  const std::shared_ptr<Pending> pending = Find(ticket);
  if (!pending) return true;
  ++pending->waiters;
  if (!SleepUntil([&] { return pending->IsReady(); }, seconds)) {
    --pending->waiters;
    return false;
  }
  Deliver(*pending);
  const std::lock_guard lock(mutex_);
  pending_.erase(ticket);
  hopeless_since_.reset();
  return true;
}

std::optional<Member::Ticket> Member::NextReady(double seconds) {
  std::optional<Ticket> next;
  const auto find = [&] {
    const std::lock_guard lock(mutex_);
    for (const auto& [ticket, pending] : pending_) {
      if (!next && pending->waiters == 0 && pending->IsReady()) next = ticket;
    }
    return next.has_value();
  };
  SleepUntil(find, seconds);
  return next;
}

void Member::NoteDeadPeers() {
  for (int rank = 0; rank < board_.ranks(); ++rank) {
    std::unique_lock guard(board_);
    const Seat& seat = board_.seat(rank);
    const int pid = seat.end == Seat::End::kNotYet ? seat.pid : 0;
    guard.unlock();
    if (pid > 0 && !IsAlive(pid)) board_.NoteEnd(rank, Seat::End::kFailed, "died");
  }
}

void Member::Review(std::span<const Ticket> awaited, bool nothing_else_runs, uint32_t epoch) {
  std::unique_lock lock(mutex_);
  {
    const std::lock_guard guard(board_);
    seat_.is_blocked = nothing_else_runs && !awaited.empty() && epoch == seat_.bell;
    for (const Ticket ticket : awaited) seat_.is_blocked &= pending_.contains(ticket);
    for (const auto& [ticket, pending] : pending_) {
      // What is matched will be delivered, and a callback may then post more.
      if (pending->is_delivered || pending->entry->state != Entry::State::kQueued) {
        seat_.is_blocked = false;
      } else {
        pending->entry->is_awaited = std::count(awaited.begin(), awaited.end(), ticket) > 0;
      }
    }
  }

  if (options_.watches_peers) NoteDeadPeers();
  const WaitGraph graph(board_);
  const std::optional<JobFault> fault = graph.FindHopeless();
  if (!fault) return;
  if (!hopeless_since_) hopeless_since_ = Now();
  if (graph.IsSettled() || Now() - *hopeless_since_ >= kSecondsForLatecomers) board_.Raise(*fault);
  ThrowIfFaulty();
}

void Member::ReportStall(double seconds, bool is_fault) {
  std::unique_lock guard(board_);
  const std::string topic = fmt::format("stall {}", is_fault ? "" : seat_.last_site.text());
  guard.unlock();
  if (!board_.IsFirstToTell(topic)) return;
  const JobFault stall = WaitGraph(board_).DescribeStall(rank_, seconds);
  is_fault ? board_.Raise(stall) : options_.warn(stall);
  ThrowIfFaulty();
}

void Member::Leave(Seat::End end, std::string_view ending, std::string_view site) {
  PollUntil([&] { return board_.has_fault() || (ForgetEndedReadings() && !parcels_.AreOnLoan()); },
            Deadline::After(end == Seat::End::kClean ? 10 : 0.2));
  if (!site.empty()) {
    const std::lock_guard guard(board_);
    seat_.last_site.Set(site);
    seat_.ended_at_site = true;
  }
  board_.NoteEnd(rank_, end, ending);
}

}  // namespace heddle::comm
