#pragma once

#include <string>
#include <vector>

#include "heddle/check/request.h"
#include "heddle/check/trial.h"
#include "heddle/mesh/mesh_shape.h"

namespace heddle::check {

struct Sweep {
  std::vector<Trial> trials;
  std::vector<std::string> not_tried;
};

// Fits the operation's table of shapes to the call's rules and to the mesh. Throws UsageError or
// OutOfMemoryError, before any work, if the sizes that the user gave cannot be checked.
Sweep PlanSweep(const ops::Signature& signature, const harness::Abilities& abilities,
                const Request& request, const MeshShape& mesh, const Device& device);

// The trial that a sweep on one GPU starts with.
Trial FirstTrial(const ops::Signature& signature, const Request& request, const Device& device);

// The problem that is nearest to `wanted`, among those that the call and the mesh allow, if any.
// It has the sizes of the whole, and its free flags are off.
std::optional<ops::Problem> NearestProblem(const ops::Signature& signature,
                                           const ops::Sizes& wanted, const Request& request,
                                           const MeshShape& mesh, const Device& device);

// Whether a trial of that much Operation::Work, on that many elements, fits in memory and leaves
// time for the rest of a sweep.
bool CanLeadSweep(double work, double elements, const Request& request, const Device& device);

}  // namespace heddle::check
