#pragma once

// Compares calls that have been matched with one another.

#include <optional>

#include "heddle/job/fault.h"
#include "heddle/job/matching.h"

namespace heddle::job {

// Calls that do not fit together, or else an input that is not finite. `match` must not be empty.
std::optional<Fault> FindMismatch(const Group& group, const Match& match);

// Ranks whose calls say that they are on one GPU.
std::optional<Fault> FindDuplicateGpu(const Group& group, const Match& match);

// A collective that comes from several lines. That is legal, but two swapped calls look the same.
std::optional<Fault> FindDifferentSites(const Group& group, const Match& match);

}  // namespace heddle::job
