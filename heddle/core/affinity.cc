#include "heddle/core/affinity.h"

#include <fstream>

namespace heddle {

NearPciDevice::NearPciDevice(const std::string& address) {
  sched_getaffinity(0, sizeof(before_), &before_);
  cpu_set_t near{};
  // As in "0-15,32-47".
  std::ifstream list("/sys/bus/pci/devices/" + address + "/local_cpulist");
  for (int first = 0; list >> first; list.ignore()) {
    int last = first;
    if (list.peek() == '-') list.ignore() >> last;
    for (int core = first; core <= last && core < CPU_SETSIZE; ++core) CPU_SET(core, &near);
  }
  CPU_AND(&near, &near, &before_);
  if (CPU_COUNT(&near) > 0) sched_setaffinity(0, sizeof(near), &near);
}

}  // namespace heddle
