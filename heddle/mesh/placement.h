// Public.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "heddle/core/error.h"
#include "heddle/kernels/reduce_op.h"

namespace heddle {

// A placement does not fit its tensor, its mesh or the operation.
class PlacementError : public UsageError {
 public:
  using UsageError::UsageError;
};

// How a tensor lies along one mesh axis.
class Placement {
 public:
  // Every rank holds the same values.
  static Placement Replicate() { return {Kind::kReplicate, 0, ReduceOp::kSum}; }
  // Ranks hold neighbouring pieces of `dim`.
  static Placement Shard(int dim) { return {Kind::kShard, dim, ReduceOp::kSum}; }
  // The value is the reduction of what the ranks hold.
  static Placement Partial(ReduceOp op = ReduceOp::kSum) { return {Kind::kPartial, 0, op}; }

  bool is_replicate() const { return kind_ == Kind::kReplicate; }
  bool is_shard() const { return kind_ == Kind::kShard; }
  bool is_partial() const { return kind_ == Kind::kPartial; }
  int dim() const { return dim_; }
  ReduceOp op() const { return op_; }

  bool operator==(const Placement&) const = default;

 private:
  enum class Kind : uint8_t { kReplicate, kShard, kPartial };
  Placement(Kind kind, int dim, ReduceOp op) : kind_(kind), op_(op), dim_(dim) {}

  Kind kind_;
  ReduceOp op_;
  int dim_;
};

// One for each mesh axis.
using Placements = std::vector<Placement>;

// "S0,R": each is R, S<dim>, Psum, Pavg, Pmax or Pmin. Throws PlacementError.
Placements ParsePlacements(std::string_view text);
std::string FormatPlacements(const Placements& placements);

}  // namespace heddle
