#include "heddle/testing/sharded.h"

#include "heddle/kernels/elementwise.h"
#include "heddle/mesh/replicas.h"

namespace heddle::testing {

DTensor WithUnequalTerms(const Tensor& whole, const DeviceMesh& mesh,
                         const Placements& placements) {
  const Layout layout(mesh.shape(), whole.shape(), placements);
  std::vector<Tensor> pieces;
  for (const int rank : mesh.local_ranks()) {
    const Box box = layout.BoxOf(rank);
    const Shape position = mesh.shape().Coordinates(rank);
    Tensor piece = whole.Slice(box.offset, box.shape);
    for (int axis = 0; axis < mesh.shape().ndim(); ++axis) {
      if (!placements[axis].is_partial()) continue;
      const auto size = static_cast<double>(mesh.shape().sizes()[axis]);
      const auto index = static_cast<double>(position[axis]);
      const double distance = size - 1 - index;
      const ReduceOp op = placements[axis].op();
      if (op == ReduceOp::kSum) piece = piece * (distance == 0 ? 2 - size : 1);
      piece = piece + (op == ReduceOp::kMax   ? -distance
                       : op == ReduceOp::kMin ? distance
                                              : distance - index);
    }
    pieces.push_back(piece);
  }
  return DTensor::FromLocal(pieces, mesh, placements, whole.shape());
}

::testing::AssertionResult Holds(const DTensor& x, const Tensor& expected, double tolerance) {
  if (x.dtype() != expected.dtype())
    return ::testing::AssertionFailure() << "it is " << Name(x.dtype());
  if (const auto mismatch = FindReplicaMismatch(x, tolerance))
    return ::testing::AssertionFailure() << mismatch->Describe();
  return Near(x.Gather(), expected, tolerance) << " as " << FormatPlacements(x.placements());
}

}  // namespace heddle::testing
