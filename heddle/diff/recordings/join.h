#pragma once

#include <deque>
#include <optional>

#include "heddle/compare/distance.h"
#include "heddle/diff/recordings/layouts.h"
#include "heddle/diff/recordings/piece.h"

namespace heddle::diff {

// One tensor of both recordings, with the actual one's pieces in their places.
struct Joined {
  enum class Layout : uint8_t { kWhole, kGuessedTerms, kDeclared, kGuessedSplit };

  Tensor expected;
  std::vector<compare::Part> parts;  // Empty if the shapes cannot be fitted together.
  compare::Distance distance;
  std::string description;
  // The pieces of a plain tensor had to be added up. That is right only if a reduction follows.
  bool is_unreduced = false;
  // A DTensor's placements say otherwise.
  bool belies_placements = false;
  Layout layout = Layout::kWhole;
};

class Joiner {
 public:
  struct Aim {
    compare::Distance limit;  // The search ends at the first way that comes within it.
    double floor = 0;
    double factor = 1;         // The actual values are divided by it.
    bool may_be_terms = true;  // Of a sum.
    bool may_be_mean = false;
    bool is_thorough = true;
  };

  // Otherwise it gives the nearest way.
  Joined Join(Pieces actual, Pieces expected, const Aim& aim);

 private:
  Joined JoinTo(const Pieces& pieces, const std::vector<Tensor>& values, const Tensor& whole,
                const Aim& aim);

  std::deque<Arrangement> learnt_;  // The latest that were found by their values.
};

}  // namespace heddle::diff
