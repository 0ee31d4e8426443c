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
  std::vector<Variant> assumed;         // Faults that the reference is given too.
  std::shared_ptr<const Inputs> given;  // In place of random inputs.
  std::optional<Rounding> rounding;     // In place of the problem's own.

  // Its kind of input, or of view.
  std::string Describe() const;
};

// The trial's inputs, in the types that the kernel takes.
Inputs MakeInputs(const Operation& operation, const Trial& trial, const LogicalGpu& gpu);

// One rank where the user names no mesh.
inline MeshShape MeshOf(const CheckOptions& options) {
  return MeshShape::Parse(options.mesh.empty() ? "1" : options.mesh);
}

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
