#pragma once

#include "heddle/forecast/gpus.h"
#include "heddle/forecast/trace.h"

namespace heddle::forecast {

// The longer of its arithmetic and its passes over memory, and what any kernel takes to start.
double KernelSeconds(const Kernel& kernel, const Gpu& gpu);

// What the host takes to get to an entry of a dry run. A step of small kernels is as long as the
// sum of these.
double HostSeconds(const Entry& entry);

}  // namespace heddle::forecast
