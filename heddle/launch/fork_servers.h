#pragma once

#include <list>

#include "heddle/pyhost/host.h"

namespace heddle::launch {

// The interpreters that ranks are forked from. Each has a hash seed of its own, as every rank has
// on a cluster, so a job that depends on the order of a set of strings goes wrong here too.
class ForkServers {
 public:
  // Throws Error if the interpreter cannot serve.
  ForkServers(const Command& python, const std::vector<std::string>& modules, int ranks);

  const std::vector<std::string>& left_out_for_cuda() const {
    return hosts_.front().left_out_for_cuda();
  }

  Channel OpenLane(int rank);

 private:
  std::list<pyhost::Host> hosts_;
};

}  // namespace heddle::launch
