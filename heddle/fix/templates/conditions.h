#pragma once

#include "heddle/fix/templates/proposals.h"

namespace heddle::fix {

// A test that could keep an access within bounds, or keep padding out of a result.
struct Condition {
  Code code;
  Code opposite;    // For a branch that leaves early. It has no text for a mask.
  double cost = 0;  // From 0 for the likeliest.
};

// The conditions that could guard `guarded`, the likeliest first: those that the function has
// elsewhere, and comparisons of the indices that `guarded` depends on with sizes. `place` decides
// what is visible. It leaves out those whose index `present` compares already.
std::vector<Condition> ConditionsFor(Node guarded, Node place, Node present, const Source& source);

}  // namespace heddle::fix
