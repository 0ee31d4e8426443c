#pragma once

#include <functional>
#include <list>
#include <string>
#include <vector>

#include "heddle/comm/mpi.h"

namespace heddle::comm {

// Letters between processes. Those from one sender arrive in order, and no call blocks.
class Mailbox {
 public:
  using Letter = std::vector<std::string>;

  explicit Mailbox(Mpi& mpi) : mpi_(mpi) {}

  void Post(int to, const Letter& letter);

  // Moves the post along, and hands over each letter that has arrived whole.
  void Deliver(const std::function<void(int from, Letter)>& receive);

  bool has_sent_all() const { return outgoing_.empty(); }

 private:
  struct Envelope {
    int peer;
    std::string bytes;
    Mpi::Handle request = 0;
  };

  Mpi& mpi_;
  std::list<Envelope> outgoing_;
  std::list<Envelope> incoming_;
};

}  // namespace heddle::comm
