// Public.
#pragma once

#include "heddle/mesh/mesh_shape.h"
#include "heddle/mesh/placement.h"

namespace heddle {

// A rank's piece of a tensor.
struct Box {
  Shape offset;
  Shape shape;

  // Internal. Keeps the `index`th of `count` pieces along `dim`.
  void Narrow(size_t dim, int64_t index, int64_t count);

  bool operator==(const Box&) const = default;
};

// Who holds which slice of a tensor. It follows PyTorch: n over k ranks gives pieces of ceil(n / k)
// until the elements run out, and mesh axes split from left to right, each what the last one left.
class Layout {
 public:
  // Throws PlacementError unless there is one placement for each axis, each Shard names a dim of
  // `shape`, and the Partials commute (max and min mix with nothing else).
  Layout(MeshShape mesh, Shape shape, Placements placements);

  const MeshShape& mesh() const { return mesh_; }
  const Shape& shape() const { return shape_; }
  // With no negative dims.
  const Placements& placements() const { return placements_; }
  Placement placement(MeshAxis axis) const;

  // Along a dim where the piece is empty, its offset is that dim's size.
  Box BoxOf(int rank) const;

  // The same with another placement along `axis`.
  Layout With(MeshAxis axis, Placement placement) const;

  // The axes that have exactly `placement`.
  std::vector<MeshAxis> AxesOf(Placement placement) const;

  bool operator==(const Layout&) const = default;

 private:
  MeshShape mesh_;
  Shape shape_;
  Placements placements_;
};

}  // namespace heddle
