#include "heddle/mesh/dtensor.h"

#include <fmt/core.h>

#include <algorithm>
#include <ostream>

#include "heddle/comm/collectives.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/elementwise.h"
#include "heddle/kernels/operands.h"
#include "heddle/mesh/collectives.h"
#include "heddle/mesh/layout_report.h"

namespace heddle {
namespace {

bool IsFirstAlong(const Layout& layout, const std::vector<MeshAxis>& axes, int rank) {
  const Shape coordinates = layout.mesh().Coordinates(rank);
  return std::all_of(axes.begin(), axes.end(),
                     [&](MeshAxis axis) { return coordinates[axis.index] == 0; });
}

void RequireReducible(const Placements& placements, DType dtype) {
  for (const Placement& placement : placements) {
    if (placement.is_partial()) RequireReducible("DTensor", placement.op(), dtype);
  }
}

Shape AddUpShape(const std::vector<Tensor>& pieces, const DeviceMesh& mesh,
                 const Placements& placements) {
  const Layout of_first(mesh.shape(), pieces[0].shape(), placements);
  Shape shape(pieces[0].ndim());
  for (int dim = 0; dim < pieces[0].ndim(); ++dim) {
    for (const int rank : mesh.shape().Group(of_first.AxesOf(Placement::Shard(dim)), 0)) {
      if (pieces[rank].ndim() == pieces[0].ndim()) shape[dim] += pieces[rank].size(dim);
    }
  }
  return shape;
}

}  // namespace

DTensor::DTensor(const DeviceMesh& mesh, const Shape& shape, DType dtype,
                 const Placements& placements)
    : mesh_(mesh), layout_(mesh.shape(), shape, placements) {
  RequireReducible(placements, dtype);
  pieces_.reserve(mesh.ranks());
  for (int rank = 0; rank < mesh.ranks(); ++rank)
    pieces_.emplace_back(mesh.gpu(rank), layout_.BoxOf(rank).shape, dtype);
}

DTensor DTensor::Distribute(const Tensor& whole, const DeviceMesh& mesh,
                            const Placements& placements) {
  DTensor spread(mesh, whole.shape(), whole.dtype(), placements);
  const std::vector<MeshAxis> summed = spread.layout_.AxesOf(Placement::Partial(ReduceOp::kSum));
  for (int rank = 0; rank < mesh.ranks(); ++rank) {
    const Box box = spread.layout_.BoxOf(rank);
    if (IsFirstAlong(spread.layout_, summed, rank)) {
      Copy(whole.Slice(box.offset, box.shape), spread.local(rank));
    } else {
      Fill(spread.local(rank), 0);
    }
  }
  return spread;
}

DTensor DTensor::FromLocal(const std::vector<Tensor>& pieces, const DeviceMesh& mesh,
                           const Placements& placements, const std::optional<Shape>& shape) {
  if (std::ssize(pieces) != mesh.ranks()) {
    throw PlacementError(fmt::format("FromLocal: got {} pieces for the {} ranks of mesh {}",
                                     pieces.size(), mesh.ranks(), mesh.shape().ToString()));
  }
  RequireReducible(placements, pieces[0].dtype());
  Layout layout(mesh.shape(), shape ? *shape : AddUpShape(pieces, mesh, placements), placements);
  std::vector<Tensor> adopted;
  adopted.reserve(pieces.size());
  for (int rank = 0; rank < mesh.ranks(); ++rank) {
    const Shape expected = layout.BoxOf(rank).shape;
    if (pieces[rank].shape() != expected || pieces[rank].dtype() != pieces[0].dtype()) {
      throw PlacementError(fmt::format(
          "FromLocal: rank {} has {}, but {} as {} on mesh {} gives it {}{}", rank,
          pieces[rank].Describe(), FormatShape(layout.shape()), FormatPlacements(placements),
          mesh.shape().ToString(), Name(pieces[0].dtype()), FormatShape(expected)));
    }
    adopted.push_back(To(pieces[rank], mesh.gpu(rank)));
  }
  return {mesh, std::move(layout), std::move(adopted)};
}

const Tensor& DTensor::local(int rank) const {
  mesh_.gpu(rank);
  return pieces_[rank];
}

std::vector<Tensor> DTensor::locals(const std::vector<int>& ranks) const {
  std::vector<Tensor> chosen;
  chosen.reserve(ranks.size());
  for (const int rank : ranks) chosen.push_back(local(rank));
  return chosen;
}

Tensor DTensor::Gather(const LogicalGpu& onto) const {
  for (int axis = 0; axis < mesh_.shape().ndim(); ++axis) {
    if (placements()[axis].is_partial()) return AllReduce(*this, MeshAxis(axis)).Gather(onto);
  }
  Tensor whole(onto, shape(), dtype());
  const std::vector<MeshAxis> replicated = layout_.AxesOf(Placement::Replicate());
  for (int rank = 0; rank < mesh_.ranks(); ++rank) {
    if (!IsFirstAlong(layout_, replicated, rank)) continue;
    const Box box = layout_.BoxOf(rank);
    Copy(pieces_[rank], whole.Slice(box.offset, box.shape));
  }
  return whole;
}

DTensor DTensor::Slice(int dim, int64_t start, int64_t length) const {
  dim = NormalizeDim(dim, shape());
  if (start < 0 || length < 0 || length > shape()[dim] - start) {
    throw UsageError(fmt::format("Slice: {} indices from {} do not fit dim {} of {}", length, start,
                                 dim, FormatShape(shape())));
  }
  Shape sliced_shape = shape();
  sliced_shape[dim] = length;
  DTensor sliced(mesh_, sliced_shape, dtype(), placements());
  for (const std::vector<int>& group :
       mesh_.shape().Groups(layout_.AxesOf(Placement::Shard(dim)))) {
    // Old and new pieces both run in rank order, so one pass pairs them up.
    std::vector<Tensor> sent;
    std::vector<Tensor> received;
    auto from = group.begin();
    auto to = group.begin();
    for (int64_t done = 0; done < length;) {
      const Box old_box = layout_.BoxOf(*from);
      const Box new_box = sliced.layout_.BoxOf(*to);
      const int64_t in_old = start + done - old_box.offset[dim];
      const int64_t in_new = done - new_box.offset[dim];
      if (in_old < 0 || in_old >= old_box.shape[dim]) {
        ++from;
      } else if (in_new < 0 || in_new >= new_box.shape[dim]) {
        ++to;
      } else {
        const int64_t count = std::min(old_box.shape[dim] - in_old, new_box.shape[dim] - in_new);
        sent.push_back(pieces_[*from].Slice(dim, in_old, count));
        received.push_back(sliced.local(*to).Slice(dim, in_new, count));
        done += count;
      }
    }
    comm::SendReceive(sent, received);
  }
  return sliced;
}

void DTensor::PrintSlices(std::ostream& out) const { out << FormatSlices(layout_, mesh_.gpus()); }

}  // namespace heddle
