#include "heddle/comm/world.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <numeric>
#include <utility>

#include "heddle/comm/detached_thread.h"
#include "heddle/comm/processes.h"
#include "heddle/core/call_site.h"
#include "heddle/core/error.h"
#include "heddle/core/machine.h"
#include "heddle/core/text.h"
#include "heddle/report/ranges.h"

namespace heddle {
namespace comm {
namespace {

using internal::CallScope;

constexpr int kDataTag = 1;
constexpr size_t kLongestMessage = 1 << 30;  // MPI counts in ints.
constexpr double kRollCallSeconds = 1;

// The first field of a message.
constexpr const char* kCall = "call";  // Then the call, its site and a payload.
constexpr const char* kRollCall = "roll call";
constexpr const char* kAnswer = "answer";    // Then a call and its site.
constexpr const char* kFailure = "failure";  // Then the reason, and the processes to blame.
constexpr const char* kLeft = "left";

std::string OwnIdentity() {
  const char* nccl_host = std::getenv("NCCL_HOSTID");
  std::error_code ignored;
  return Join(
      {HostName(), BootId(), nccl_host ? nccl_host : HostName() + BootId(),
       std::filesystem::read_symlink("/proc/self/ns/pid", ignored), std::to_string(getpid())},
      "\n");
}

World::Member ParseIdentity(const std::string& identity) {
  const std::vector<std::string_view> lines = Split(identity, "\n");
  const auto line = [&](size_t i) { return std::string(i < lines.size() ? lines[i] : "0"); };
  return {line(0), line(1), line(2), line(3), std::stoi(line(4))};
}

}  // namespace

World& World::Get() {
  static World& world = *new World;
  return world;
}

World::World() : members_{ParseIdentity(OwnIdentity())} {
  if (Mpi::Launched()) Join();
  peers_.resize(size());
  const Member& self = member(index_);
  for (int process = 0; process < size(); ++process) {
    const Member& other = member(process);
    peers_[process].watched =
        other.kernel == self.kernel && other.pid_space == self.pid_space && IsAlive(other.pid);
  }
}

void World::Join() {
  const auto mpi = mpi_ = std::make_shared<Mpi>();
  const auto identities = std::make_shared<std::promise<std::vector<std::string>>>();
  auto joined = identities->get_future();
  const auto join = [mpi, identities] {
    mpi->Join();
    identities->set_value(mpi->AllGather(OwnIdentity(), 512));
  };
  if (mpi->IsInitialised()) {
    join();
  } else {
    // MPI wants to be ended by the thread that started it.
    const auto may_end = std::make_shared<std::promise<void>>();
    const auto life = std::make_shared<DetachedThread>([=] {
      mpi->Initialise();
      join();
      may_end->get_future().wait();
      mpi->Finalise();
    });
    const auto ready = [&] {
      return joined.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    };
    // A large job on a cold file system is slow to start.
    const double patience = std::max(timeout_, 60.0);
    if (!PollUntil([&] { return ready() || life->IsDone(); }, Deadline::After(patience)))
      throw PeerError(
          fmt::format("not every process of the job has joined it within {:g} s", patience));
    if (!ready()) life->Finish();
    finalise_ = [may_end, life, patience] {
      may_end->set_value();
      for (const Deadline end = Deadline::After(patience); !life->IsDone() && !end.expired();)
        usleep(1000);
    };
  }
  index_ = mpi->rank();
  members_.clear();
  for (const std::string& identity : joined.get()) members_.push_back(ParseIdentity(identity));
  mailbox_.emplace(*mpi);
  std::atexit([] { Get().Leave(); });
}

void World::Leave() noexcept {
  // After a failure, an exit without MPI_Finalize makes the launcher end whoever is stuck.
  if (failure_ || getpid() != member(index_).pid) return;
  std::fflush(nullptr);  // The launcher may end this process while it waits.
  try {
    if (mpi_->IsFinalised()) return;
    owner_ = std::this_thread::get_id();
    peers_[index_].left = true;
    for (const int process : everyone()) {
      if (process != index_) mailbox_->Send(process, {kLeft});
    }
    const CallScope scope({"its exit", 0});
    Await("the end of the program", everyone(), [&] {
      return mailbox_->has_sent_all() &&
             std::all_of(peers_.begin(), peers_.end(), [](const Peer& peer) { return peer.left; });
    });
    if (finalise_) finalise_();
  } catch (const std::exception& error) {
    // No caller is left to throw to.
    std::fprintf(stderr, "heddle: %s\n", error.what());
  }
}

std::vector<int> World::everyone() const {
  std::vector<int> all(size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

int World::local_index() const {
  return static_cast<int>(
      std::count_if(members_.begin(), members_.begin() + index_,
                    [&](const Member& other) { return other.kernel == member(index_).kernel; }));
}

std::string World::Name(const std::vector<int>& processes) const {
  if (processes.size() > 1) return "processes " + FormatIndices(processes);
  const Member& one = member(processes[0]);
  return fmt::format("process {} ({}pid {} on {})", processes[0],
                     one.label.empty() ? "" : one.label + ", ", one.pid, one.host);
}

void World::RequireUsable() const {
  if (failure_) throw PeerError(*failure_);
  if (std::this_thread::get_id() == owner_) return;
  throw UsageError(
      fmt::format("the call at {} crosses processes, so it must come from the thread that first "
                  "joined them, and not from a task",
                  CallScope::Current()));
}

void World::PostCall(const std::vector<int>& to, const std::string& call,
                     const std::string& payload) {
  RequireUsable();
  for (const int process : to) {
    if (process != index_) mailbox_->Send(process, {kCall, call, CallScope::Current(), payload});
  }
}

std::vector<std::string> World::Collect(const std::vector<int>& from, const std::string& call,
                                        const std::string& own) {
  std::vector<int> missing = from;
  Await(call, missing, [&] {
    std::erase_if(missing, [&](int process) {
      return process == index_ || !peers_[process].messages.empty();
    });
    for (const int process : missing) {
      if (!peers_[process].left) continue;
      Fail(fmt::format("{} has exited, while {} waits for it in {}, at {}", Name({process}),
                       Name({index_}), call, CallScope::Current()),
           {process});
    }
    // A long message only moves while its sender is in MPI.
    return missing.empty() && mailbox_->has_sent_all();
  });
  std::vector<job::Activity> calls;
  std::vector<std::string> payloads;
  if (std::find(from.begin(), from.end(), index_) == from.end())
    calls.push_back({index_, call, CallScope::Current()});
  for (const int process : from) {
    std::deque<Mailbox::Message>& messages = peers_[process].messages;
    if (process == index_) messages.push_back({kCall, call, CallScope::Current(), own});
    calls.push_back({process, messages.front()[1], messages.front()[2]});
    payloads.push_back(std::move(messages.front()[3]));
    messages.pop_front();
  }
  if (std::any_of(calls.begin(), calls.end(),
                  [&](const job::Activity& one) { return one.what != call; }))
    Fail("the processes make different calls:" +
         job::ListActivities(calls, [&](const auto& some) { return Name(some); }));
  return payloads;
}

std::vector<std::string> World::AllGather(const std::vector<int>& group, const std::string& call,
                                          const std::string& payload) {
  if (group.size() == 1) return {payload};
  PostCall(group, call, payload);
  return Collect(group, call, payload);
}

std::vector<std::string> World::Gather(const std::vector<int>& group, const std::string& call,
                                       const std::string& payload) {
  if (group.size() == 1) return {payload};
  PostCall({group[0]}, call, payload);
  return Collect(index_ == group[0] ? group : std::vector<int>(), call, payload);
}

std::string World::Broadcast(const std::vector<int>& group, const std::string& call,
                             const std::string& payload) {
  if (group.size() == 1) return payload;
  if (index_ == group[0]) PostCall(group, call, payload);
  return Collect({group[0]}, call, payload)[0];
}

void World::Exchange(const std::string& call, const std::vector<Message>& sends,
                     const std::vector<Message>& receives) {
  if (sends.empty() && receives.empty()) return;
  RequireUsable();
  std::vector<Mpi::Handle> requests;
  std::vector<int> peers;
  for (const auto* messages : {&receives, &sends}) {
    for (const auto& [peer, bytes] : *messages) {
      peers.push_back(peer);
      for (size_t at = 0; at < bytes.size(); at += kLongestMessage) {
        const auto count = static_cast<int>(std::min(kLongestMessage, bytes.size() - at));
        requests.push_back(messages == &sends
                               ? mpi_->StartSend(&bytes[at], count, peer, kDataTag)
                               : mpi_->StartReceive(&bytes[at], count, peer, kDataTag));
      }
    }
  }
  Await(call, peers, [&] {
    while (!requests.empty() && mpi_->IsDone(requests.back())) requests.pop_back();
    return requests.empty();
  });
}

void World::Read(int from, Mailbox::Message message, const std::string& call) {
  Peer& peer = peers_[from];
  if (message[0] == kRollCall) {
    mailbox_->Send(from, {kAnswer, call, CallScope::Current()});
  } else if (message[0] == kAnswer) {
    peer.answer = {from, message[1], message[2]};
  } else if (message[0] == kLeft) {
    peer.left = true;
  } else if (message[0] == kFailure) {
    for (size_t i = 2; i < message.size(); ++i) blamed_.push_back(std::stoi(message[i]));
    throw PeerError(failure_.emplace(message[1]));
  } else {
    peer.messages.push_back(std::move(message));
  }
}

std::vector<int> World::Dead() const {
  std::vector<int> dead = everyone();
  std::erase_if(dead, [&](int process) {
    return !peers_[process].watched || peers_[process].left || IsAlive(member(process).pid);
  });
  return dead;
}

void World::Await(const std::string& call, const std::vector<int>& peers,
                  const std::function<bool()>& done) {
  if (size() == 1) {
    if (PollUntil(done, Deadline::After(timeout_))) return;
    throw TimeoutError(fmt::format("{}, at {}, has not ended within {:g} s", call,
                                   CallScope::Current(), timeout_));
  }
  RequireUsable();
  // Out of its member for the wait, so that an exception leaves none behind.
  std::function<void()> meanwhile = std::exchange(meanwhile_, nullptr);
  const auto poll = [&] {
    if (meanwhile) meanwhile();
    // Looking comes before reading: a process that fails writes before it exits.
    const bool looks = Now() > next_look_;
    if (looks) next_look_ = Now() + 0.05;
    const std::vector<int> dead = looks ? Dead() : std::vector<int>();
    for (int pass = 0; pass < (dead.empty() ? 1 : 100); ++pass)
      mailbox_->Poll(
          [&](int from, Mailbox::Message message) { Read(from, std::move(message), call); });
    if (done()) {
      meanwhile_ = std::move(meanwhile);
      return true;
    }
    if (dead.empty()) return false;
    Fail(fmt::format("{} died, while {} was in {}, at {}", Name(dead), Name({index_}), call,
                     CallScope::Current()),
         dead);
  };
  if (PollUntil(poll, Deadline::After(timeout_))) return;
  for (const int process : everyone()) {
    peers_[process].answer.reset();
    if (process != index_) mailbox_->Send(process, {kRollCall});
  }
  peers_[index_].answer = {index_, call, CallScope::Current()};
  if (!PollUntil(poll, Deadline::After(kRollCallSeconds))) Blame(call, peers);
}

void World::Blame(const std::string& call, const std::vector<int>& peers) {
  std::vector<int> silent;
  std::vector<int> awaited;
  std::vector<job::Activity> answers;
  for (const int process : everyone()) {
    if (const auto& answer = peers_[process].answer) {
      answers.push_back(*answer);
      continue;
    }
    silent.push_back(process);
    if (std::find(peers.begin(), peers.end(), process) != peers.end()) awaited.push_back(process);
  }
  const std::string calls =
      job::ListActivities(answers, [&](const auto& some) { return Name(some); });
  if (silent.empty())
    Fail(fmt::format("{} has not ended within {:.3g} s, and every process is waiting:{}", call,
                     timeout_, calls));
  if (!awaited.empty()) silent = std::move(awaited);
  Fail(fmt::format("{} stalled or died: no answer within {:g} s. HEDDLE_TIMEOUT sets that time. "
                   "The others wait "
                   "in:{}",
                   Name(silent), timeout_, calls),
       silent);
}

void World::Fail(const std::string& reason, const std::vector<int>& blamed) {
  failure_ = reason;
  blamed_ = blamed;
  Mailbox::Message message{kFailure, reason};
  for (const int process : blamed) message.push_back(std::to_string(process));
  if (size() == 1) throw PeerError(reason);
  try {
    const std::vector<int> dead = Dead();
    for (const int process : everyone()) {
      if (process != index_ && std::find(dead.begin(), dead.end(), process) == dead.end())
        mailbox_->Send(process, message);
    }
    PollUntil(
        [&] {
          mailbox_->Poll([](int, const Mailbox::Message&) {});
          return mailbox_->has_sent_all();
        },
        Deadline::After(0.2));
  } catch (const PeerError&) {  // NOLINT(bugprone-empty-catch): the first reason is the better one.
  }
  throw PeerError(reason);
}

}  // namespace comm

int ProcessIndex() { return comm::World::Get().index(); }

int ProcessCount() { return comm::World::Get().size(); }

void SetPeerTimeout(double seconds) {
  if (!(seconds > 0)) throw UsageError("SetPeerTimeout: the time must be positive");
  comm::World::Get().set_timeout(seconds);
}

}  // namespace heddle
