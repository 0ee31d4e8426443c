#include "heddle/comm/collectives.h"

#include <fmt/format.h>

#include "heddle/comm/devices.h"
#include "heddle/comm/routing.h"
#include "heddle/comm/world.h"
#include "heddle/core/error.h"

namespace heddle::comm {
namespace {

using internal::CallScope;

UsageError Refusal(std::string_view name, const std::string& reason) {
  return UsageError(fmt::format("{} at {}: {}", name, CallScope::Current(), reason));
}

void RequireRanks(std::string_view name, Tensors inputs, Tensors outputs) {
  if (inputs.empty() || outputs.empty()) throw Refusal(name, "the group has no ranks");
}

void RequireFit(std::string_view name, const Tensor& input, const Tensor& output) {
  if (input.shape() == output.shape()) return;
  throw Refusal(name, fmt::format("{} of {} does not fit its output, {} of {}", input.Describe(),
                                  input.gpu().name(), output.Describe(), output.gpu().name()));
}

// Where each of `pieces` starts in `whole`, which together they must fill along `dim`.
std::vector<Shape> Offsets(std::string_view name, Tensors pieces, const Shape& whole, int dim) {
  dim = NormalizeDim(dim, whole);
  std::vector<Shape> offsets;
  Shape next(whole.size());
  for (const Tensor& piece : pieces) {
    Shape expected = whole;
    if (piece.shape().size() == whole.size()) expected[dim] = piece.size(dim);
    if (piece.shape() != expected) {
      throw Refusal(
          name, fmt::format("{} has {}, which is no piece of {} along dim {}", piece.gpu().name(),
                            piece.Describe(), FormatShape(whole), dim));
    }
    offsets.push_back(next);
    next[dim] += piece.size(dim);
  }
  if (next[dim] != whole[dim]) {
    throw Refusal(name, fmt::format("the pieces add up to {} along dim {}, but the whole is {}",
                                    next[dim], dim, FormatShape(whole)));
  }
  return offsets;
}

std::vector<Shape> Origin(Tensors wholes) { return {Shape(wholes[0].ndim())}; }

void ReduceToAll(std::string_view name, Tensors inputs, Tensors outputs, ReduceOp op,
                 CallSite site) {
  const CallScope scope(site);
  RequireRanks(name, inputs, outputs);
  RequireFit(name, inputs[0], outputs[0]);
  Routing routing{name, op, {inputs}, {outputs}};
  routing.Connect(Origin(inputs), Origin(outputs));
  Run(routing);
}

void ReduceToPieces(std::string_view name, Tensors inputs, Tensors outputs, int dim, ReduceOp op,
                    CallSite site) {
  const CallScope scope(site);
  RequireRanks(name, inputs, outputs);
  Routing routing{name, op, {inputs}, Singly(outputs)};
  routing.Connect(Origin(inputs), Offsets(name, outputs, inputs[0].shape(), dim));
  Run(routing);
}

void JoinPieces(std::string_view name, Tensors inputs, Tensors outputs, int dim, CallSite site) {
  const CallScope scope(site);
  RequireRanks(name, inputs, outputs);
  Routing routing{name, ReduceOp::kSum, Singly(inputs), {outputs}};
  routing.Connect(Offsets(name, inputs, outputs[0].shape(), dim), Origin(outputs));
  Run(routing);
}

}  // namespace

void AllReduce(Tensors inputs, Tensors outputs, ReduceOp op, CallSite site) {
  ReduceToAll("AllReduce", inputs, outputs, op, site);
}

void Reduce(Tensors inputs, const Tensor& output, ReduceOp op, CallSite site) {
  ReduceToAll("Reduce", inputs, {&output, 1}, op, site);
}

void Broadcast(const Tensor& input, Tensors outputs, CallSite site) {
  ReduceToAll("Broadcast", {&input, 1}, outputs, ReduceOp::kSum, site);
}

void ReduceScatter(Tensors inputs, Tensors outputs, int dim, ReduceOp op, CallSite site) {
  ReduceToPieces("ReduceScatter", inputs, outputs, dim, op, site);
}

void Scatter(const Tensor& input, Tensors outputs, int dim, CallSite site) {
  ReduceToPieces("Scatter", {&input, 1}, outputs, dim, ReduceOp::kSum, site);
}

void AllGather(Tensors inputs, Tensors outputs, int dim, CallSite site) {
  JoinPieces("AllGather", inputs, outputs, dim, site);
}

void Gather(Tensors inputs, const Tensor& output, int dim, CallSite site) {
  JoinPieces("Gather", inputs, {&output, 1}, dim, site);
}

void AllToAll(Tensors inputs, Tensors outputs, int from_dim, int to_dim, CallSite site) {
  const CallScope scope(site);
  Routing routing{"AllToAll", ReduceOp::kSum, Singly(inputs), Singly(outputs)};
  RequireRanks(routing.name, inputs, outputs);
  Shape whole = inputs[0].shape();
  from_dim = NormalizeDim(from_dim, whole);
  if (from_dim == NormalizeDim(to_dim, whole))
    throw Refusal(routing.name, "the two dims must differ; within one dim use SendReceive");
  whole[from_dim] = outputs[0].size(from_dim);
  routing.Connect(Offsets(routing.name, inputs, whole, from_dim),
                  Offsets(routing.name, outputs, whole, to_dim));
  Run(routing);
}

void SendReceive(Tensors sent, Tensors received, CallSite site) {
  const CallScope scope(site);
  Routing routing{"SendReceive", ReduceOp::kSum, Singly(sent), Singly(received)};
  if (sent.size() != received.size())
    throw Refusal(routing.name,
                  fmt::format("{} sends, but {} receives", sent.size(), received.size()));
  for (size_t i = 0; i < sent.size(); ++i) {
    RequireFit(routing.name, sent[i], received[i]);
    const Shape origin(sent[i].ndim());
    if (sent[i].numel() > 0) routing.routes.push_back({i, i, origin, origin, sent[i].shape()});
  }
  if (!sent.empty()) Run(routing);
}

void Barrier(std::span<const LogicalGpu> gpus, CallSite site) {
  const CallScope scope(site);
  std::vector<Stream*> streams;
  for (const LogicalGpu& gpu : gpus) {
    if (!gpu.is_remote()) streams.push_back(&gpu.stream());
  }
  if (streams.empty()) return;
  EnqueueJointly(*streams[0], streams, [] {});
  if (streams.size() == gpus.size()) return;
  streams[0]->Synchronize();
  World::Get().AllGather(ProcessesOf(DevicesOf({gpus.begin(), gpus.end()})),
                         fmt::format("Barrier of {} ranks", gpus.size()));
}

}  // namespace heddle::comm
