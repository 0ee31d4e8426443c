#pragma once

#include <string>
#include <vector>

#include "heddle/check/kernel.h"
#include "heddle/mesh/mesh_shape.h"

namespace heddle::check {

// One run of the kernel on every rank.
struct Trial {
  Problem problem;
  std::string inputs = "normal";
  uint64_t seed = 0;
  int repeats = 1;
  Surroundings surroundings;
};

// The trial's inputs, in the types that the kernel takes.
Inputs MakeInputs(const Operation& operation, const Trial& trial, const LogicalGpu& gpu);

struct Sweep {
  std::vector<Trial> trials;
  std::vector<std::string> not_tried;
};

// Fits the operation's table of shapes to the call's rules and to the mesh. Throws UsageError or
// OutOfMemoryError, before any work, if the sizes that the user gave cannot be checked.
Sweep PlanSweep(const Call& call, const CheckOptions& options, const MeshShape& mesh,
                const Device& device);

// In words, what `trials` cover.
std::vector<std::string> DescribeCoverage(const Call& call, std::span<const Trial> trials);

}  // namespace heddle::check
