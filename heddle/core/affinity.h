#pragma once

#include <sched.h>

#include <string>

namespace heddle {

// While it lives, the calling thread keeps to those of its cores that are nearest to a PCI device,
// such as "0000:18:00.0". It does nothing if there are none, or the system does not say.
class NearPciDevice {
 public:
  explicit NearPciDevice(const std::string& address);
  NearPciDevice(const NearPciDevice&) = delete;
  NearPciDevice& operator=(const NearPciDevice&) = delete;
  ~NearPciDevice() { sched_setaffinity(0, sizeof(before_), &before_); }

 private:
  cpu_set_t before_{};
};

}  // namespace heddle
