// Public.
#pragma once

#include <iosfwd>
#include <optional>
#include <vector>

#include "heddle/mesh/device_mesh.h"
#include "heddle/mesh/layout.h"
#include "heddle/tensor/tensor.h"

namespace heddle {

// A tensor spread over a mesh, with a piece in each rank's memory. Copies of this handle share the
// pieces. Calls only enqueue work unless they move data between devices. Every process of the mesh
// makes each call; the pieces of the others' ranks are remote tensors, with no elements.
class DTensor {
 public:
  // Allocates the pieces, and leaves their elements unset.
  DTensor(const DeviceMesh& mesh, const Shape& shape, DType dtype, const Placements& placements);

  // Copies each rank's piece out of `whole`. Along a Psum axis the first rank gets the value and
  // the others zeros. `whole` lies on a rank of the mesh, or else each process gives the same.
  static DTensor Distribute(const Tensor& whole, const DeviceMesh& mesh,
                            const Placements& placements, CallSite site = CallSite::Here());

  // Adopts one piece for each of the mesh's local_ranks; those on another logical GPU are copied to
  // it. Without `shape` the pieces' sizes are added up. Throws PlacementError, with the size
  // expected, if a piece is not what the split gives its rank. Replicas are not compared; see
  // FindReplicaMismatch.
  static DTensor FromLocal(const std::vector<Tensor>& pieces, const DeviceMesh& mesh,
                           const Placements& placements, const std::optional<Shape>& shape = {},
                           CallSite site = CallSite::Here());

  // Internal. The same from the pieces of all ranks, remote ones included.
  static DTensor FromAll(const std::vector<Tensor>& pieces, const DeviceMesh& mesh,
                         const Placements& placements, const Shape& shape);

  const DeviceMesh& mesh() const { return mesh_; }
  const Layout& layout() const { return layout_; }
  const Shape& shape() const { return layout_.shape(); }
  const Placements& placements() const { return layout_.placements(); }
  DType dtype() const { return pieces_[0].dtype(); }
  // Along a Partial axis this is one term, and not the value.
  const Tensor& local(int rank) const;
  // The pieces of `ranks`, in that order, as the functions in heddle::comm take them.
  std::vector<Tensor> locals(const std::vector<int>& ranks) const;

  // The whole value, with Partials reduced. Every process gets it.
  [[nodiscard]] Tensor Gather(const LogicalGpu& onto = LogicalGpu::Host(),
                              CallSite site = CallSite::Here()) const;

  // A copy of `length` indices of `dim` from `start`, with the same placements: where `dim` is
  // sharded, the slice is spread over the ranks anew.
  [[nodiscard]] DTensor Slice(int dim, int64_t start, int64_t length,
                              CallSite site = CallSite::Here()) const;

  // A view, whose shards follow their dims.
  [[nodiscard]] DTensor Transpose(int dim_a, int dim_b) const;

  // A shard moves to the dim that begins where its own did. That takes an all-gather unless the
  // cuts fall between the same elements; a dim that is merged into an earlier one ends up
  // replicated.
  [[nodiscard]] DTensor Reshape(const Shape& to, CallSite site = CallSite::Here()) const;

  // A table of who holds which slice.
  void PrintSlices(std::ostream& out) const;

 private:
  DTensor(DeviceMesh mesh, Layout layout, std::vector<Tensor> pieces)
      : mesh_(std::move(mesh)), layout_(std::move(layout)), pieces_(std::move(pieces)) {}

  DeviceMesh mesh_;
  Layout layout_;
  std::vector<Tensor> pieces_;
};

}  // namespace heddle
