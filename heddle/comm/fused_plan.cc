#include "heddle/comm/fused_plan.h"

#include <fmt/core.h>

#include "heddle/core/error.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/operands.h"

namespace heddle::comm {

FusedPlan::Set FusedPlan::Set::Slice(int dim, int64_t start, int64_t length) const {
  Set part = *this;
  part.offset += start * strides[dim];
  part.shape[dim] = length;
  return part;
}

FusedPlan::FusedPlan(std::string_view name, Tensors inputs, Tensors outputs, ReduceOp op)
    : name_(name) {
  if (inputs.empty() || outputs.empty())
    throw UsageError(fmt::format("{}: the group has no ranks", name));
  leader_ = &inputs[0].gpu();
  plan_.dtype = inputs[0].dtype();
  plan_.op = op;
  RequireReducible(name, op, plan_.dtype);
  for (const Tensors tensors : {inputs, outputs}) {
    for (size_t rank = 0; rank < tensors.size(); ++rank) {
      const Tensor& tensor = tensors[rank];
      if (tensor.dtype() != plan_.dtype) {
        throw UsageError(fmt::format("{}: rank {} has {}, but the first input is {}", name, rank,
                                     tensor.Describe(), inputs[0].Describe()));
      }
      if (&tensor.gpu().device() != &leader_->device()) {
        throw UsageError(
            fmt::format("{}: the group must lie on one physical device, but has {} and {}", name,
                        leader_->name(), tensor.gpu().name()));
      }
      streams_.push_back(&tensor.gpu().stream());
    }
  }
}

FusedPlan::Set FusedPlan::MakeSet(Tensors tensors, bool written) {
  const Tensor& model = tensors[0];
  bool same_strides = true;
  for (size_t rank = 1; rank < tensors.size(); ++rank) {
    if (tensors[rank].shape() != model.shape()) {
      throw UsageError(fmt::format("{}: rank {} has {}, but rank 0 has {}", name_, rank,
                                   tensors[rank].Describe(), model.Describe()));
    }
    same_strides &= tensors[rank].strides() == model.strides();
  }
  Set set{static_cast<int>(plan_.pointers.size()), static_cast<int>(tensors.size()), 0,
          model.shape(), same_strides ? model.strides() : ContiguousStrides(model.shape())};
  for (const Tensor& tensor : tensors) {
    const Tensor* used = &tensor;
    if (!same_strides && !tensor.is_contiguous()) {
      used = written
                 ? &staged_outputs_
                        .emplace_back(Tensor(tensor.gpu(), tensor.shape(), tensor.dtype()), tensor)
                        .first
                 : &staged_inputs_.emplace_back(Contiguous(tensor));
    }
    plan_.pointers.push_back(used->data());
  }
  return set;
}

void FusedPlan::Add(const Set& sources, const Set& destinations) {
  if (sources.shape != destinations.shape) {
    throw UsageError(fmt::format("{}: an input of {} does not fit its output of {}", name_,
                                 FormatShape(sources.shape), FormatShape(destinations.shape)));
  }
  if (NumElements(sources.shape) == 0) return;
  plan_.transfers.push_back({.loop = {sources.shape, {&sources.strides, &destinations.strides}},
                             .offset = {sources.offset, destinations.offset},
                             .first = {sources.first, destinations.first},
                             .count = {sources.count, destinations.count}});
}

void FusedPlan::Enqueue() {
  EnqueueJointly(leader_->stream(), streams_, [&] {
    if (!plan_.transfers.empty()) BackendOf(*leader_).transfer(*leader_, std::move(plan_));
  });
  for (const auto& [staged, output] : staged_outputs_) Copy(staged, output);
}

}  // namespace heddle::comm
