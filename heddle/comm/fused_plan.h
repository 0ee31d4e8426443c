#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "heddle/comm/collectives.h"
#include "heddle/kernels/backend.h"

namespace heddle::comm {

// Gathers the transfers of one collective and runs them as one kernel. Ranks that take the same
// part of their tensors form a set, which a transfer names as a whole, so a plan for n ranks
// holds O(n) entries unless every pair exchanges something else.
class FusedPlan {
 public:
  // The same view of several tensors.
  struct Set {
    int first;
    int count;
    int64_t offset;
    Shape shape;
    Shape strides;

    Set Slice(int dim, int64_t start, int64_t length) const;
  };

  // `name` begins the errors. Requires one type and one physical device.
  FusedPlan(std::string_view name, Tensors inputs, Tensors outputs, ReduceOp op = ReduceOp::kSum);

  // Both require one shape. Where strides differ from rank to rank, the odd tensors go through
  // contiguous copies.
  Set Sources(Tensors tensors) { return MakeSet(tensors, /*written=*/false); }
  Set Destinations(Tensors tensors) { return MakeSet(tensors, /*written=*/true); }

  void Add(const Set& sources, const Set& destinations);
  void Enqueue();

 private:
  Set MakeSet(Tensors tensors, bool written);

  std::string_view name_;
  const LogicalGpu* leader_ = nullptr;
  std::vector<Stream*> streams_;
  TransferPlan plan_;
  std::vector<Tensor> staged_inputs_;
  std::vector<std::pair<Tensor, Tensor>> staged_outputs_;
};

}  // namespace heddle::comm
