#pragma once

// A site is a physical device of some process: what a collective crosses between.

#include <string>
#include <vector>

#include "heddle/device/logical_gpu.h"

namespace heddle::comm {

using Sites = std::vector<Device*>;

// Every process offers its devices, and all get the whole list, in the order of the processes.
// They must agree on `call`.
Sites GatherSites(const Sites& own, const std::string& call);

// The device of a process that was given none: under a launcher, the GPUs of a host are dealt out
// to its processes.
Device& DefaultSite();

// Both list each site once, in order of appearance.
Sites Distinct(Sites sites);
Sites SitesOf(const std::vector<LogicalGpu>& gpus);

int ProcessOf(const Device& site);
// Ascending, once each.
std::vector<int> ProcessesOf(const Sites& sites);
bool AnyRemote(const Sites& sites);
bool AllRemote(const Sites& sites);

// Holds what travels to and from a site. Its memory counts against no rank's cap.
const LogicalGpu& StagingGpu(Device& site);

}  // namespace heddle::comm
