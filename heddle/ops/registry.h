#pragma once

#include "heddle/ops/operation.h"

namespace heddle::ops {

const std::vector<const Operation*>& AllOperations();

// In the order in which they are tried for a function that fits several: as listed, but with those
// first whose name is part of a function's, as in "layer_norm_forward".
std::vector<const Operation*> OperationsFor(std::string_view function);

// Throws UsageError, with the known names.
const Operation& FindOperation(std::string_view name);

}  // namespace heddle::ops
