#pragma once

// How an operation is sharded. Its rule names dims with letters, as einsum does, and from that
// follow the ways to run it along one mesh axis:
//   split a letter: operands that have it are sharded there and the others replicated; the result
//     is sharded, or Partial if it lacks the letter;
//   pass a Partial through, if the operation is linear in that operand;
//   replicate everything.
// Each axis takes the way that moves the fewest bytes.

#include <functional>
#include <string>
#include <vector>

#include "heddle/mesh/dtensor.h"

namespace heddle {

struct Rule {
  // For a dim that every rank needs whole.
  static constexpr char kWhole = '.';

  enum class Linearity : uint8_t {
    kNone,
    kInEach,   // One operand may be Partial while the others are replicated.
    kInFirst,  // The same, for the first operand alone.
    kJointly,  // All are Partial together.
  };

  std::string_view name;
  std::vector<std::string> inputs;
  std::string output;
  Linearity linearity = Linearity::kNone;
  // Combines the results of a split letter that the output lacks, and is the kind of Partial that
  // may pass; for sums, so may averages.
  ReduceOp reduction = ReduceOp::kSum;
};

// "abc" for 3.
std::string Letters(size_t count);

// The letters of `shape` where it is broadcast to `whole`, whose own are Letters.
std::string BroadcastLetters(const Shape& shape, const Shape& whole);

// One way to run an operation: the placements that its operands must have, and its result's.
struct ShardingStrategy {
  std::vector<Placements> inputs;
  Placements output;
};

// Throws UsageError unless the operands share a mesh.
ShardingStrategy ChooseStrategy(const Rule& rule, const std::vector<DTensor>& operands);

using LocalOperation = std::function<Tensor(int rank, const std::vector<Tensor>& pieces)>;

// Brings the operands to `strategy`, by default the chosen one, and runs `local` for each rank.
DTensor RunSharded(const Rule& rule, std::vector<DTensor> operands, const Shape& shape,
                   CallSite site, const LocalOperation& local,
                   std::optional<ShardingStrategy> strategy = {});

// With every Partial reduced.
DTensor Resolved(const DTensor& x, CallSite site);

}  // namespace heddle
