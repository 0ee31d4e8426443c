#include "heddle/comm/collectives.h"

#include <fmt/core.h>

#include "heddle/comm/fused_plan.h"
#include "heddle/core/error.h"

namespace heddle::comm {
namespace {

// Where each of `pieces` starts along `dim` of `whole`, which together they must fill.
std::vector<int64_t> Starts(std::string_view name, Tensors pieces, const Shape& whole, int dim) {
  std::vector<int64_t> starts;
  int64_t end = 0;
  for (const Tensor& piece : pieces) {
    Shape expected = whole;
    if (piece.shape().size() == whole.size()) expected[dim] = piece.size(dim);
    if (piece.shape() != expected) {
      throw UsageError(fmt::format("{}: rank {} has {}, which is no piece of {} along dim {}", name,
                                   starts.size(), piece.Describe(), FormatShape(whole), dim));
    }
    starts.push_back(end);
    end += piece.size(dim);
  }
  if (end != whole[dim]) {
    throw UsageError(fmt::format("{}: the pieces add up to {} along dim {}, but the whole is {}",
                                 name, end, dim, FormatShape(whole)));
  }
  return starts;
}

void ReduceToAll(std::string_view name, Tensors inputs, Tensors outputs, ReduceOp op) {
  FusedPlan plan(name, inputs, outputs, op);
  plan.Add(plan.Sources(inputs), plan.Destinations(outputs));
  plan.Enqueue();
}

void ReduceToPieces(std::string_view name, Tensors inputs, Tensors outputs, int dim, ReduceOp op) {
  FusedPlan plan(name, inputs, outputs, op);
  const FusedPlan::Set wholes = plan.Sources(inputs);
  dim = NormalizeDim(dim, inputs[0].shape());
  const std::vector<int64_t> starts = Starts(name, outputs, inputs[0].shape(), dim);
  for (size_t rank = 0; rank < outputs.size(); ++rank) {
    plan.Add(wholes.Slice(dim, starts[rank], outputs[rank].size(dim)),
             plan.Destinations(outputs.subspan(rank, 1)));
  }
  plan.Enqueue();
}

void JoinPieces(std::string_view name, Tensors inputs, Tensors outputs, int dim) {
  FusedPlan plan(name, inputs, outputs);
  const FusedPlan::Set wholes = plan.Destinations(outputs);
  dim = NormalizeDim(dim, outputs[0].shape());
  const std::vector<int64_t> starts = Starts(name, inputs, outputs[0].shape(), dim);
  for (size_t rank = 0; rank < inputs.size(); ++rank) {
    plan.Add(plan.Sources(inputs.subspan(rank, 1)),
             wholes.Slice(dim, starts[rank], inputs[rank].size(dim)));
  }
  plan.Enqueue();
}

}  // namespace

void AllReduce(Tensors inputs, Tensors outputs, ReduceOp op) {
  ReduceToAll("AllReduce", inputs, outputs, op);
}

void Reduce(Tensors inputs, const Tensor& output, ReduceOp op) {
  ReduceToAll("Reduce", inputs, {&output, 1}, op);
}

void Broadcast(const Tensor& input, Tensors outputs) {
  ReduceToAll("Broadcast", {&input, 1}, outputs, ReduceOp::kSum);
}

void ReduceScatter(Tensors inputs, Tensors outputs, int dim, ReduceOp op) {
  ReduceToPieces("ReduceScatter", inputs, outputs, dim, op);
}

void Scatter(const Tensor& input, Tensors outputs, int dim) {
  ReduceToPieces("Scatter", {&input, 1}, outputs, dim, ReduceOp::kSum);
}

void AllGather(Tensors inputs, Tensors outputs, int dim) {
  JoinPieces("AllGather", inputs, outputs, dim);
}

void Gather(Tensors inputs, const Tensor& output, int dim) {
  JoinPieces("Gather", inputs, {&output, 1}, dim);
}

void AllToAll(Tensors inputs, Tensors outputs, int from_dim, int to_dim) {
  FusedPlan plan("AllToAll", inputs, outputs);
  Shape whole = inputs[0].shape();
  from_dim = NormalizeDim(from_dim, whole);
  to_dim = NormalizeDim(to_dim, whole);
  if (from_dim == to_dim)
    throw UsageError("AllToAll: the two dims must differ; within one dim use SendReceive");
  whole[from_dim] = outputs[0].size(from_dim);
  const std::vector<int64_t> from_starts = Starts("AllToAll", inputs, whole, from_dim);
  const std::vector<int64_t> to_starts = Starts("AllToAll", outputs, whole, to_dim);

  std::vector<FusedPlan::Set> receivers;
  for (const Tensor& output : outputs) receivers.push_back(plan.Destinations({&output, 1}));
  for (size_t from = 0; from < inputs.size(); ++from) {
    if (inputs[from].numel() == 0) continue;
    const FusedPlan::Set sender = plan.Sources(inputs.subspan(from, 1));
    for (size_t to = 0; to < outputs.size(); ++to) {
      if (outputs[to].numel() == 0) continue;
      plan.Add(sender.Slice(to_dim, to_starts[to], outputs[to].size(to_dim)),
               receivers[to].Slice(from_dim, from_starts[from], inputs[from].size(from_dim)));
    }
  }
  plan.Enqueue();
}

void SendReceive(Tensors sent, Tensors received) {
  if (sent.size() != received.size()) {
    throw UsageError(
        fmt::format("SendReceive: {} sends, but {} receives", sent.size(), received.size()));
  }
  if (sent.empty()) return;
  FusedPlan plan("SendReceive", sent, received);
  for (size_t i = 0; i < sent.size(); ++i) {
    plan.Add(plan.Sources(sent.subspan(i, 1)), plan.Destinations(received.subspan(i, 1)));
  }
  plan.Enqueue();
}

void Barrier(std::span<const LogicalGpu> gpus) {
  std::vector<Stream*> streams;
  for (const LogicalGpu& gpu : gpus) streams.push_back(&gpu.stream());
  if (!streams.empty()) EnqueueJointly(*streams[0], streams, [] {});
}

}  // namespace heddle::comm
