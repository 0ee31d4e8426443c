#pragma once

#include "heddle/comm/devices.h"
#include "heddle/fabric/hardware.h"
#include "heddle/fabric/process_group.h"

namespace heddle::fabric {

// What every rank is and can do, known alike in every process.
struct Inventory {
  Inventory(ProcessGroup& processes, Hardware& hardware);

  // Empty if the copy can be made.
  std::string WhyNot(const Copy& copy) const;

  std::vector<Gpu> gpus;
  comm::Devices devices;
  bool by_fabric_handles = true;
  // In words, how processes share memory and why.
  std::string sharing;

 private:
  std::string WhyUnreachable(int rank, int owner) const;
  std::string WhyNoMulticast() const;

  const ProcessGroup& processes_;
  std::vector<Capabilities> capabilities_;
  std::string no_multicast_;
  std::string no_all_reduce_;
};

}  // namespace heddle::fabric
