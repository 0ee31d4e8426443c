#pragma once

// One collective along one mesh axis; the other axes keep their placements. The calls only
// enqueue, and return new tensors. Each throws PlacementError unless `input` has the placement that
// it starts from. A dim can be split or joined only by the last mesh axis that shards it.

#include "heddle/mesh/dtensor.h"

namespace heddle {

// Partial to Replicate.
[[nodiscard]] DTensor AllReduce(const DTensor& input, MeshAxis axis);

// Partial to Shard(dim).
[[nodiscard]] DTensor ReduceScatter(const DTensor& input, MeshAxis axis, int dim);

// Shard to Replicate.
[[nodiscard]] DTensor AllGather(const DTensor& input, MeshAxis axis);

// Shard of one dim to Shard(dim).
[[nodiscard]] DTensor AllToAll(const DTensor& input, MeshAxis axis, int dim);

// Replicate to Replicate: every replica becomes that of the rank at position `root` of the axis.
[[nodiscard]] DTensor Broadcast(const DTensor& input, MeshAxis axis, int root = 0);

}  // namespace heddle
