#pragma once

#include "heddle/fabric/patterns.h"

namespace heddle::fabric {

// One for each copy of each measurement; 0 where it did not run.
using Figures = std::vector<std::vector<double>>;

// A result with the entry's nature, and no figures yet.
Result BlankResult(const std::string& name, const Entry& entry);

// Lays the figures out as nvloom does, and picks the samples that are fit to be judged.
void Tabulate(const Entry& entry, const Topology& topology, const Options& options,
              const Plan& plan, const Figures& figures, Result& result);

// Of copies that ran at once, drops those that had to share a port.
void KeepUnshared(std::vector<Sample>& samples);

}  // namespace heddle::fabric
