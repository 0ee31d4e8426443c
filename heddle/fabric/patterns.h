#pragma once

#include "heddle/fabric/catalogue.h"
#include "heddle/fabric/topology.h"

namespace heddle::fabric {

using Plan = std::vector<Measurement>;

// The measurements of any testcase but a CSV pattern. Where both ways are measured, each copy is
// followed by its reverse.
Plan MakePlan(const Entry& entry, const Topology& topology, const Options& options, uint64_t seed);

// Adds the entry's copy between two ranks to a measurement.
void AddCopy(const Entry& entry, int from, int to, Measurement& measurement);

}  // namespace heddle::fabric
