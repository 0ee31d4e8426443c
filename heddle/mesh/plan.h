#pragma once

// How a tensor gets from one layout to another.
//
// Each dim is split by a chain of mesh axes. Where the new chain extends the old one, a rank only
// slices. Otherwise the axes after their common start must move data, and do so together: as an
// all-to-all if each of them still splits something, and otherwise as an all-gather of just the box
// that the group needs. Partial axes likewise reduce together, as a reduce-scatter if each comes to
// split something, and otherwise as an all-reduce. So no plan has over two collectives, and where
// it has both, the order and the layout between them are those that move the fewest elements.

#include <optional>
#include <string_view>
#include <vector>

#include "heddle/mesh/layout.h"

namespace heddle {

struct Step {
  enum class Op : uint8_t { kAllGather, kAllToAll, kAllReduce, kReduceScatter };

  Op op;
  std::vector<MeshAxis> axes;
  // For each rank: what it puts in, of the piece that it holds, and what it gets. Pieces may be
  // uneven or empty.
  std::vector<Box> inputs;
  std::vector<Box> outputs;
  int64_t received = 0;  // Elements, by the rank that receives most. Reductions count as rings.

  bool reduces() const { return op >= Op::kAllReduce; }
};

// "all_gather".
std::string_view Name(Step::Op op);

struct Plan {
  std::vector<Step> steps;
  ReduceOp reduction = ReduceOp::kSum;

  // What each rank then does alone, to make terms of a new Partial.
  std::optional<ReduceOp> padding;  // Its identity stands for elements that the rank never held.
  std::vector<MeshAxis> zeroed;     // Only the first rank along these keeps its values.
  int64_t multiplier = 1;
  int64_t divisor = 1;
};

// Both layouts have one mesh and shape.
Plan PlanRedistribution(const Layout& from, const Layout& to);

// Their shape is all zeros if they do not meet.
Box Overlap(const Box& a, const Box& b);

}  // namespace heddle
