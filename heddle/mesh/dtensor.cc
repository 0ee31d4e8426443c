#include "heddle/mesh/dtensor.h"

#include <fmt/format.h>

#include <algorithm>
#include <ostream>

#include "heddle/comm/collectives.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/elementwise.h"
#include "heddle/kernels/operands.h"
#include "heddle/mesh/collect.h"
#include "heddle/mesh/layout_report.h"
#include "heddle/mesh/rule.h"

namespace heddle {
namespace {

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

// Adds a remote tensor for each rank of another process, as that process describes it.
std::vector<Tensor> WithRemotePieces(const std::vector<Tensor>& own, const DeviceMesh& mesh,
                                     const Placements& placements) {
  std::vector<std::string> notes;
  for (const Tensor& piece : own) notes.push_back(piece.Describe());
  notes = ShareNotes(mesh, "FromLocal as " + FormatPlacements(placements), notes);
  std::vector<Tensor> pieces;
  auto next = own.begin();
  for (int rank = 0; rank < mesh.ranks(); ++rank) {
    const std::string& note = notes[rank];
    const size_t bracket = note.find('[');
    pieces.push_back(mesh.gpu(rank).is_remote()
                         ? Tensor(mesh.gpu(rank), ParseShape(note.substr(bracket)),
                                  ParseDType(note.substr(0, bracket)))
                         : *next++);
  }
  return pieces;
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
                            const Placements& placements, CallSite site) {
  DTensor spread(mesh, whole.shape(), whole.dtype(), placements);
  const std::vector<MeshAxis> summed = spread.layout_.AxesOf(Placement::Partial(ReduceOp::kSum));
  std::vector<Tensor> sent;
  std::vector<Tensor> received;
  for (int rank = 0; rank < mesh.ranks(); ++rank) {
    const Box box = spread.layout_.BoxOf(rank);
    if (mesh.shape().IsFirstAlong(summed, rank)) {
      sent.push_back(whole.Slice(box.offset, box.shape));
      received.push_back(spread.local(rank));
    } else {
      Fill(spread.local(rank), 0);
    }
  }
  if (std::find(mesh.gpus().begin(), mesh.gpus().end(), whole.gpu()) != mesh.gpus().end()) {
    comm::SendReceive(sent, received, site);
  } else {
    for (size_t i = 0; i < sent.size(); ++i) Copy(sent[i], received[i]);
  }
  return spread;
}

DTensor DTensor::FromLocal(const std::vector<Tensor>& pieces, const DeviceMesh& mesh,
                           const Placements& placements, const std::optional<Shape>& shape,
                           CallSite site) {
  if (pieces.size() != mesh.local_ranks().size()) {
    throw PlacementError(
        fmt::format("FromLocal: got {} pieces, but this process holds {} of the ranks of mesh {}",
                    pieces.size(), mesh.local_ranks().size(), mesh.shape().ToString()));
  }
  const internal::CallScope scope(site);
  const std::vector<Tensor> all = WithRemotePieces(pieces, mesh, placements);
  return FromAll(all, mesh, placements, shape ? *shape : AddUpShape(all, mesh, placements));
}

DTensor DTensor::FromAll(const std::vector<Tensor>& pieces, const DeviceMesh& mesh,
                         const Placements& placements, const Shape& shape) {
  RequireReducible(placements, pieces[0].dtype());
  Layout layout(mesh.shape(), shape, placements);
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

Tensor DTensor::Gather(const LogicalGpu& onto, CallSite site) const {
  const internal::CallScope scope(site);
  const DTensor whole = Resolved(*this, site);
  const std::vector<MeshAxis> replicated = whole.layout_.AxesOf(Placement::Replicate());
  std::vector<Tensor> pieces;
  std::vector<Shape> offsets;
  for (int rank = 0; rank < mesh_.ranks(); ++rank) {
    if (!mesh_.shape().IsFirstAlong(replicated, rank)) continue;
    pieces.push_back(whole.local(rank));
    offsets.push_back(whole.layout_.BoxOf(rank).offset);
  }
  return Assemble(mesh_, pieces, offsets, shape(), onto);
}

void DTensor::PrintSlices(std::ostream& out) const { out << FormatSlices(layout_, mesh_.gpus()); }

}  // namespace heddle
