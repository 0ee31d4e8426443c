#pragma once

#include <functional>
#include <list>
#include <string>
#include <vector>

#include "heddle/comm/mpi.h"

namespace heddle::comm {

// Messages between processes. Those from one sender arrive in order, and no call blocks.
class Mailbox {
 public:
  using Message = std::vector<std::string>;

  explicit Mailbox(Mpi& mpi) : mpi_(mpi) {}

  void Send(int to, const Message& message);

  // Lets MPI make progress, and hands over each message that has arrived whole.
  void Poll(const std::function<void(int from, Message)>& receive);

  bool has_sent_all() const { return outgoing_.empty(); }

 private:
  struct InFlight {
    int peer;
    std::string bytes;
    Mpi::Handle request = 0;
  };

  Mpi& mpi_;
  std::list<InFlight> outgoing_;
  std::list<InFlight> incoming_;
};

}  // namespace heddle::comm
