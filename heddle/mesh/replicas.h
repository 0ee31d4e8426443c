// Public.
#pragma once

#include <optional>
#include <string>

#include "heddle/mesh/dtensor.h"

namespace heddle {

struct ReplicaMismatch {
  int rank;
  int other_rank;  // One that holds what most of the replicas do.
  Shape index;     // In the whole tensor, of the first element that differs.
  double value;
  double other_value;
  int64_t elements;        // That differ between these two.
  std::vector<int> ranks;  // All that depart from their replicas' majority.

  std::string Describe() const;
};

// Compares the pieces that Replicate says are the same, and tells of the lowest rank that departs
// from the majority. Without a `tolerance` every bit counts. Sums that crossed devices may need
// one, since groups that lie differently on the devices add in different orders. Blocks.
std::optional<ReplicaMismatch> FindReplicaMismatch(const DTensor& x, double tolerance = 0,
                                                   CallSite site = CallSite::Here());

}  // namespace heddle
