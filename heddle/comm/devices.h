#pragma once

// The physical devices of all processes, between which a collective moves data.

#include <string>
#include <vector>

#include "heddle/device/logical_gpu.h"

namespace heddle::comm {

using Devices = std::vector<Device*>;

// Every process offers its devices, and all get the whole list, in the order of the processes.
// They must agree on `call`.
Devices GatherDevices(const Devices& own, const std::string& call);

// The device of a process that was given none: under a launcher, the GPUs of a host are dealt out
// to its processes.
Device& DeviceForThisProcess();

// Both list each device once, in order of appearance.
Devices Distinct(Devices devices);
Devices DevicesOf(const std::vector<LogicalGpu>& gpus);

int ProcessOf(const Device& device);
// Ascending, once each.
std::vector<int> ProcessesOf(const Devices& devices);
bool AnyRemote(const Devices& devices);
bool AllRemote(const Devices& devices);

// Holds what travels to and from a device. Its memory counts against no rank's cap.
const LogicalGpu& StagingGpu(Device& device);

}  // namespace heddle::comm
