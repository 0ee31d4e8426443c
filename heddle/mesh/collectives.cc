#include "heddle/mesh/collectives.h"

#include <fmt/format.h>

#include "heddle/comm/routing.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/elementwise.h"
#include "heddle/kernels/operands.h"
#include "heddle/mesh/plan.h"

namespace heddle {
namespace {

// What a rank holds, and where that lies in the whole tensor.
struct Held {
  Tensor tensor;
  Box box;

  // `part` is empty or lies within `box`.
  Tensor View(const Box& part) const {
    if (part == box) return tensor;
    if (NumElements(part.shape) == 0) return {tensor.gpu(), part.shape, tensor.dtype()};
    Shape offset = part.offset;
    for (size_t dim = 0; dim < offset.size(); ++dim) offset[dim] -= box.offset[dim];
    return tensor.Slice(offset, part.shape);
  }

  // Room for `other` on the same rank, filled where it may not all be written.
  Held Blank(const Box& other, std::optional<ReduceOp> padding) const {
    Tensor blank(tensor.gpu(), other.shape, tensor.dtype());
    if (padding) Fill(blank, IdentityOf(*padding, tensor.dtype()));
    return {std::move(blank), other};
  }
};

void RunOnGroup(const Plan& plan, const Step& step, const std::vector<int>& group,
                std::vector<Held>& held) {
  constexpr std::string_view kNames[] = {"AllGather", "AllToAll", "AllReduce", "ReduceScatter"};
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  std::vector<Shape> input_offsets;
  std::vector<Shape> output_offsets;
  for (const int rank : group) {
    inputs.push_back(held[rank].View(step.inputs[rank]));
    input_offsets.push_back(step.inputs[rank].offset);
    held[rank] = held[rank].Blank(step.outputs[rank], step.reduces() ? std::nullopt : plan.padding);
    outputs.push_back(held[rank].tensor);
    output_offsets.push_back(step.outputs[rank].offset);
  }
  const bool alike = step.op == Step::Op::kAllGather || step.op == Step::Op::kAllReduce;
  comm::Routing routing{kNames[static_cast<int>(step.op)],
                        step.reduces() ? plan.reduction : ReduceOp::kSum,
                        step.reduces() ? std::vector<comm::Tensors>{inputs} : comm::Singly(inputs),
                        alike ? std::vector<comm::Tensors>{outputs} : comm::Singly(outputs)};
  routing.Connect(input_offsets, output_offsets);
  comm::Run(routing);
}

Tensor Finish(const Plan& plan, const Held& held, const Layout& layout, int rank) {
  const Box box = layout.BoxOf(rank);
  if (!layout.mesh().IsFirstAlong(plan.zeroed, rank)) return held.Blank(box, ReduceOp::kSum).tensor;
  const Box present = Overlap(box, held.box);
  Tensor piece = held.View(NumElements(box.shape) == 0 ? box : present);
  if (piece.shape() != box.shape) {
    const Held padded = held.Blank(box, plan.padding);
    Copy(piece, padded.View(present));
    piece = padded.tensor;
  }
  if (plan.multiplier == plan.divisor) return piece;
  return Map(BinaryOp::kDivide, piece,
             static_cast<double>(plan.divisor) / static_cast<double>(plan.multiplier));
}

void Require(bool holds, std::string_view name, const DTensor& input, MeshAxis axis,
             std::string_view rule) {
  if (holds) return;
  throw PlacementError(fmt::format("{} along mesh axis {}: the input is {}, but {}", name,
                                   axis.index, FormatPlacements(input.placements()), rule));
}

}  // namespace

DTensor Redistribute(const DTensor& input, const Placements& placements, CallSite site) {
  if (placements == input.placements()) return input;
  const internal::CallScope scope(site);
  const DeviceMesh& mesh = input.mesh();
  const Layout layout(mesh.shape(), input.shape(), placements);
  for (const Placement& placement : placements)
    RequireReducible("Redistribute", placement.op(), input.dtype());
  const Plan plan = PlanRedistribution(input.layout(), layout);
  std::vector<Held> held;
  for (int rank = 0; rank < mesh.ranks(); ++rank)
    held.push_back({input.local(rank), input.layout().BoxOf(rank)});
  for (const Step& step : plan.steps) {
    for (const std::vector<int>& group : mesh.shape().Groups(step.axes))
      RunOnGroup(plan, step, group, held);
  }
  std::vector<Tensor> pieces;
  for (int rank = 0; rank < mesh.ranks(); ++rank)
    pieces.push_back(Finish(plan, held[rank], layout, rank));
  return DTensor::FromAll(pieces, mesh, placements, input.shape());
}

DTensor Redistribute(const DTensor& input, MeshAxis axis, Placement placement, CallSite site) {
  return Redistribute(input, input.layout().With(axis, placement).placements(), site);
}

DTensor AllReduce(const DTensor& input, MeshAxis axis, CallSite site) {
  Require(input.layout().placement(axis).is_partial(), "AllReduce", input, axis,
          "it must be Partial there");
  return Redistribute(input, axis, Placement::Replicate(), site);
}

DTensor ReduceScatter(const DTensor& input, MeshAxis axis, int dim, CallSite site) {
  Require(input.layout().placement(axis).is_partial(), "ReduceScatter", input, axis,
          "it must be Partial there");
  return Redistribute(input, axis, Placement::Shard(dim), site);
}

DTensor AllGather(const DTensor& input, MeshAxis axis, CallSite site) {
  Require(input.layout().placement(axis).is_shard(), "AllGather", input, axis,
          "it must be sharded there");
  return Redistribute(input, axis, Placement::Replicate(), site);
}

DTensor AllToAll(const DTensor& input, MeshAxis axis, int dim, CallSite site) {
  const Placement from = input.layout().placement(axis);
  Require(from.is_shard() && from.dim() != NormalizeDim(dim, input.shape()), "AllToAll", input,
          axis, "it must be sharded there, along another dim");
  return Redistribute(input, axis, Placement::Shard(dim), site);
}

DTensor Broadcast(const DTensor& input, MeshAxis axis, int root, CallSite site) {
  Require(input.layout().placement(axis).is_replicate(), "Broadcast", input, axis,
          "it must be replicated there");
  if (root < 0 || root >= input.mesh().shape().size(axis)) {
    throw UsageError(fmt::format("Broadcast: axis {} of mesh {} has no position {}", axis.index,
                                 input.mesh().shape().ToString(), root));
  }
  DTensor output(input.mesh(), input.shape(), input.dtype(), input.placements());
  for (const std::vector<int>& group : input.mesh().Groups(axis))
    comm::Broadcast(input.local(group[root]), output.locals(group), site);
  return output;
}

}  // namespace heddle
