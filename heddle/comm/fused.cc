#include <algorithm>
#include <numeric>

#include "heddle/comm/routing.h"
#include "heddle/kernels/backend.h"
#include "heddle/kernels/copy.h"

namespace heddle::comm {
namespace {

class FusedPlan {
 public:
  explicit FusedPlan(const Routing& routing) : plan_{routing.sources[0][0].dtype(), routing.op} {
    std::vector<Range> sources;
    std::vector<Range> destinations;
    for (const Tensors bundle : routing.sources) sources.push_back(Add(bundle, /*written=*/false));
    for (const Tensors bundle : routing.destinations)
      destinations.push_back(Add(bundle, /*written=*/true));
    for (const Routing::Route& route : routing.routes) {
      const Range& from = sources[route.source];
      const Range& to = destinations[route.destination];
      plan_.transfers.push_back(
          {.loop = {route.shape, {&from.strides, &to.strides}},
           .offset = {from.At(route.source_offset), to.At(route.destination_offset)},
           .first = {from.first, to.first},
           .count = {from.count, to.count}});
    }
  }

  void Enqueue(const LogicalGpu& leader) {
    EnqueueJointly(leader.stream(), streams_,
                   [&] { BackendOf(leader).transfer(leader, std::move(plan_)); });
    for (const auto& [staged, output] : staged_outputs_) Copy(staged, output);
  }

 private:
  // A bundle's pointers in the plan.
  struct Range {
    int first;
    int count;
    Shape strides;

    int64_t At(const Shape& offset) const {
      return std::inner_product(offset.begin(), offset.end(), strides.begin(), int64_t{0});
    }
  };

  // A transfer has one set of strides, so where they differ the odd tensors go through copies.
  Range Add(Tensors bundle, bool written) {
    const Tensor& model = bundle[0];
    const bool alike = std::all_of(bundle.begin(), bundle.end(), [&](const Tensor& tensor) {
      return tensor.strides() == model.strides();
    });
    Range range{static_cast<int>(plan_.pointers.size()), static_cast<int>(bundle.size()),
                alike ? model.strides() : ContiguousStrides(model.shape())};
    for (const Tensor& tensor : bundle) {
      const Tensor* used = &tensor;
      if (!alike && !tensor.is_contiguous()) {
        used = written ? &staged_outputs_.emplace_back(Contiguous(tensor), tensor).first
                       : &staged_inputs_.emplace_back(Contiguous(tensor));
      }
      plan_.pointers.push_back(used->data());
      streams_.push_back(&tensor.gpu().stream());
    }
    return range;
  }

  TransferPlan plan_;
  std::vector<Stream*> streams_;
  std::vector<Tensor> staged_inputs_;
  std::vector<std::pair<Tensor, Tensor>> staged_outputs_;
};

}  // namespace

void RunFused(const Routing& routing) {
  if (!routing.routes.empty()) FusedPlan(routing).Enqueue(routing.sources[0][0].gpu());
}

}  // namespace heddle::comm
