#pragma once

#include "heddle/ops/operation.h"

namespace heddle::check {

// The sizes along which an operation can be sharded, as one experiment on f64 `inputs` shows: each
// output is that of the two halves, joined if it has the size and otherwise added up.
std::vector<std::string> SplittableSizes(const ops::Operation& operation,
                                         const ops::Problem& problem, const ops::Inputs& inputs);

}  // namespace heddle::check
