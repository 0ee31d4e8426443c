#pragma once

#include <string>
#include <vector>

#include "heddle/mesh/device_mesh.h"
#include "heddle/mesh/layout.h"
#include "heddle/tensor/tensor.h"

namespace heddle {

// Each process of the mesh makes these calls, and each gets the result.

// A tensor of `shape` on `onto`, put together from pieces on the mesh that lie at `offsets`.
Tensor Assemble(const DeviceMesh& mesh, const std::vector<Tensor>& pieces,
                const std::vector<Shape>& offsets, const Shape& shape, const LogicalGpu& onto);

// A note about each rank, from one about each of the caller's own.
std::vector<std::string> ShareNotes(const DeviceMesh& mesh, const std::string& call,
                                    const std::vector<std::string>& own);

}  // namespace heddle
