#pragma once

#include "heddle/ops/operation.h"

namespace heddle::ops {

// Where a call or a source fits several, the earliest is taken.
const std::vector<const Operation*>& AllOperations();

// Throws UsageError, with the known names.
const Operation& FindOperation(std::string_view name);

}  // namespace heddle::ops
