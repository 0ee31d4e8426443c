#include "heddle/mesh/collectives.h"

#include <fmt/core.h>

#include "heddle/comm/collectives.h"

namespace heddle {
namespace {

using comm::Tensors;

void Require(bool holds, std::string_view name, const DTensor& input, MeshAxis axis,
             std::string_view rule) {
  if (holds) return;
  throw PlacementError(fmt::format("{} along mesh axis {}: the input is {}, but {}", name,
                                   axis.index, FormatPlacements(input.placements()), rule));
}

// Moves to `target` along `axis` by calling `collective` on each group's old and new pieces.
template <typename Collective>
DTensor Run(std::string_view name, const DTensor& input, MeshAxis axis, Placement target,
            const Collective& collective) {
  const Layout after = input.layout().With(axis, target);
  for (const Layout* layout : {&input.layout(), &after}) {
    const Placement placement = layout->placement(axis);
    Require(!placement.is_shard() || layout->AxesOf(placement).back() == axis, name, input, axis,
            "a later axis splits the same dim");
  }
  DTensor output(input.mesh(), input.shape(), input.dtype(), after.placements());
  for (const std::vector<int>& group : input.mesh().Groups(axis))
    collective(input.locals(group), output.locals(group));
  return output;
}

}  // namespace

DTensor AllReduce(const DTensor& input, MeshAxis axis) {
  const Placement from = input.layout().placement(axis);
  Require(from.is_partial(), "AllReduce", input, axis, "it must be Partial there");
  return Run("AllReduce", input, axis, Placement::Replicate(),
             [&](Tensors in, Tensors out) { comm::AllReduce(in, out, from.op()); });
}

DTensor ReduceScatter(const DTensor& input, MeshAxis axis, int dim) {
  const Placement from = input.layout().placement(axis);
  Require(from.is_partial(), "ReduceScatter", input, axis, "it must be Partial there");
  return Run("ReduceScatter", input, axis, Placement::Shard(dim),
             [&](Tensors in, Tensors out) { comm::ReduceScatter(in, out, dim, from.op()); });
}

DTensor AllGather(const DTensor& input, MeshAxis axis) {
  const Placement from = input.layout().placement(axis);
  Require(from.is_shard(), "AllGather", input, axis, "it must be sharded there");
  return Run("AllGather", input, axis, Placement::Replicate(),
             [&](Tensors in, Tensors out) { comm::AllGather(in, out, from.dim()); });
}

DTensor AllToAll(const DTensor& input, MeshAxis axis, int dim) {
  const Placement from = input.layout().placement(axis);
  Require(from.is_shard() && from.dim() != NormalizeDim(dim, input.shape()), "AllToAll", input,
          axis, "it must be sharded there, along another dim");
  return Run("AllToAll", input, axis, Placement::Shard(dim),
             [&](Tensors in, Tensors out) { comm::AllToAll(in, out, from.dim(), dim); });
}

DTensor Broadcast(const DTensor& input, MeshAxis axis, int root) {
  Require(input.layout().placement(axis).is_replicate(), "Broadcast", input, axis,
          "it must be replicated there");
  if (root < 0 || root >= input.mesh().shape().size(axis)) {
    throw UsageError(fmt::format("Broadcast: axis {} of mesh {} has no position {}", axis.index,
                                 input.mesh().shape().ToString(), root));
  }
  return Run("Broadcast", input, axis, Placement::Replicate(),
             [&](Tensors in, Tensors out) { comm::Broadcast(in[root], out); });
}

}  // namespace heddle
