#include "heddle/mesh/layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "heddle/core/sizes.h"
#include "heddle/core/text.h"

namespace heddle {

void Box::Narrow(size_t dim, int64_t index, int64_t count) {
  const int64_t piece = CeilDiv(shape[dim], count);
  offset[dim] += piece * index;
  shape[dim] = std::clamp<int64_t>(shape[dim] - piece * index, 0, piece);
}

Layout::Layout(MeshShape mesh, Shape shape, Placements placements)
    : mesh_(std::move(mesh)), shape_(std::move(shape)), placements_(std::move(placements)) {
  NumElements(shape_);
  if (std::ssize(placements_) != mesh_.ndim()) {
    throw PlacementError(fmt::format("got {} ({}) for mesh {}, which needs {}: one for each axis",
                                     Count(std::ssize(placements_), "placement"),
                                     FormatPlacements(placements_), mesh_.ToString(),
                                     mesh_.ndim()));
  }
  const auto ndim = static_cast<int>(shape_.size());
  std::optional<ReduceOp> family;
  for (Placement& placement : placements_) {
    if (placement.is_shard()) {
      if (placement.dim() < -ndim || placement.dim() >= ndim) {
        throw PlacementError(fmt::format("placement S{0} splits dim {0}, but shape {1} has {2}",
                                         placement.dim(), FormatShape(shape_), Count(ndim, "dim")));
      }
      placement = Placement::Shard(NormalizeDim(placement.dim(), shape_));
    } else if (placement.is_partial()) {
      const ReduceOp op = placement.op();
      if (!Commute(family.value_or(op), op)) {
        throw PlacementError(
            fmt::format("placements {} mix reductions whose order would change the value",
                        FormatPlacements(placements_)));
      }
      family = op;
    }
  }
}

Placement Layout::placement(MeshAxis axis) const {
  mesh_.size(axis);
  return placements_[axis.index];
}

Box Layout::BoxOf(int rank) const {
  const Shape coordinates = mesh_.Coordinates(rank);
  Box box{Shape(shape_.size()), shape_};
  for (int axis = 0; axis < mesh_.ndim(); ++axis) {
    if (!placements_[axis].is_shard()) continue;
    const int dim = placements_[axis].dim();
    box.Narrow(dim, coordinates[axis], mesh_.sizes()[axis]);
    if (box.shape[dim] == 0) box.offset[dim] = shape_[dim];
  }
  return box;
}

Layout Layout::With(MeshAxis axis, Placement placement) const {
  mesh_.size(axis);
  Placements changed = placements_;
  changed[axis.index] = placement;
  return {mesh_, shape_, std::move(changed)};
}

std::vector<MeshAxis> Layout::AxesOf(Placement placement) const {
  std::vector<MeshAxis> axes;
  for (int axis = 0; axis < mesh_.ndim(); ++axis) {
    if (placements_[axis] == placement) axes.emplace_back(axis);
  }
  return axes;
}

}  // namespace heddle
