// Public.
#pragma once

// Changes of placement. They keep the tensor's value, and its shape. Within one physical device
// they only enqueue; heddle/comm/collectives.h says what holds across devices.

#include "heddle/mesh/dtensor.h"

namespace heddle {

// Between any two placements, by the fewest collectives and then the fewest bytes; `heddle mesh
// --to` shows the plan. Where a rank holds its new piece already, that piece is a view of the old.
[[nodiscard]] DTensor Redistribute(const DTensor& input, const Placements& placements,
                                   CallSite site = CallSite::Here());

// The same along one axis; the others keep their placements.
[[nodiscard]] DTensor Redistribute(const DTensor& input, MeshAxis axis, Placement placement,
                                   CallSite site = CallSite::Here());

// The rest say what they start from, and throw PlacementError if the input is otherwise.

// Partial to Replicate.
[[nodiscard]] DTensor AllReduce(const DTensor& input, MeshAxis axis,
                                CallSite site = CallSite::Here());

// Partial to Shard(dim).
[[nodiscard]] DTensor ReduceScatter(const DTensor& input, MeshAxis axis, int dim,
                                    CallSite site = CallSite::Here());

// Shard to Replicate.
[[nodiscard]] DTensor AllGather(const DTensor& input, MeshAxis axis,
                                CallSite site = CallSite::Here());

// Shard of one dim to Shard(dim).
[[nodiscard]] DTensor AllToAll(const DTensor& input, MeshAxis axis, int dim,
                               CallSite site = CallSite::Here());

// Replicate to Replicate: every replica becomes that of the rank at position `root` of the axis.
[[nodiscard]] DTensor Broadcast(const DTensor& input, MeshAxis axis, int root = 0,
                                CallSite site = CallSite::Here());

}  // namespace heddle
