#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "heddle/comm/mailbox.h"
#include "heddle/core/deadline.h"
#include "heddle/job/activity.h"

namespace heddle::comm {

// The processes of a job, and every wait of one for another.
//
// No wait can hang. While it lasts it answers the others and watches the processes of its own
// host. At the deadline it calls the roll: whoever is not in such a wait stays silent, and is to
// blame. The first process to fail tells the rest, so all throw the same PeerError.
class World {
 public:
  struct Member {
    std::string host;
    std::string kernel;     // The same for processes that share memory and GPUs.
    std::string nccl_host;  // What NCCL takes for its host.
    std::string pid_space;
    int pid = 0;
    std::string label;  // Such as the ranks that it holds.
  };

  static World& Get();

  int index() const { return index_; }
  int size() const { return static_cast<int>(members_.size()); }
  const Member& member(int process) const { return members_[process]; }
  std::vector<int> everyone() const;
  // Among the processes of this host.
  int local_index() const;

  // "process 1 (ranks 4..7, pid 4242 on node3)", "processes 0, 2..3".
  std::string Name(const std::vector<int>& processes) const;
  void set_label(int process, std::string label) { members_[process].label = std::move(label); }
  double timeout() const { return timeout_; }
  void set_timeout(double seconds) { timeout_ = seconds; }

  // Each of `group`, this process among them, gets everyone's `payload`, in the group's order.
  // They must agree on `call`, which says in words what they are doing.
  std::vector<std::string> AllGather(const std::vector<int>& group, const std::string& call,
                                     const std::string& payload = {});

  // The same in two halves, which cost the root one message for each member and the others one.
  // Only the root gets a result from Gather.
  std::vector<std::string> Gather(const std::vector<int>& group, const std::string& call,
                                  const std::string& payload);
  std::string Broadcast(const std::vector<int>& group, const std::string& call,
                        const std::string& payload);

  // Between two processes, the nth send meets the nth receive.
  struct Message {
    int peer;
    std::span<std::byte> bytes;
  };
  void Exchange(const std::string& call, const std::vector<Message>& sends,
                const std::vector<Message>& receives);

  // Waits until `done`, which depends on `peers`.
  void Await(const std::string& call, const std::vector<int>& peers,
             const std::function<bool()>& done);

  // Waits call this again and again, until one of them throws.
  void set_meanwhile(std::function<void()> work) { meanwhile_ = std::move(work); }

  // Tells the others, and throws PeerError.
  [[noreturn]] void Fail(const std::string& reason, const std::vector<int>& blamed = {});
  // After a failure, the processes that caused it, if they are known.
  const std::vector<int>& blamed() const { return blamed_; }

 private:
  struct Peer {
    std::deque<Mailbox::Message> messages;
    std::optional<job::Activity> answer;
    bool watched = false;
    bool left = false;
  };

  World();
  void Join();
  void Leave() noexcept;
  void RequireUsable() const;
  void Read(int from, Mailbox::Message message, const std::string& call);
  std::vector<int> Dead() const;
  void PostCall(const std::vector<int>& to, const std::string& call, const std::string& payload);
  std::vector<std::string> Collect(const std::vector<int>& from, const std::string& call,
                                   const std::string& own);
  [[noreturn]] void Blame(const std::string& call, const std::vector<int>& peers);

  std::shared_ptr<Mpi> mpi_;
  std::optional<Mailbox> mailbox_;
  std::function<void()> finalise_;
  int index_ = 0;
  std::vector<Member> members_;
  std::vector<Peer> peers_;
  double timeout_ = DefaultTimeout();
  double next_look_ = 0;
  std::thread::id owner_ = std::this_thread::get_id();
  std::function<void()> meanwhile_;
  std::optional<std::string> failure_;
  std::vector<int> blamed_;
};

}  // namespace heddle::comm
