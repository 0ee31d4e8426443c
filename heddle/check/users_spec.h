#pragma once

// What the spec of an operation has by default, when only a user's code says what it computes.

#include <functional>

#include "heddle/ops/operation.h"

namespace heddle::check {

// The sizes that no formula gives.
std::vector<std::string> SweptSizes(const ops::OperationSpec& spec);

// A call that passes every tensor, setting and size.
void SetUsualCall(ops::OperationSpec& spec);

// From the roles and the sizes: the axes, the sums, the usual call, and a sweep of awkward sizes.
// Its rows are made smaller for as long as they are `too_large`.
void CompleteSpec(ops::OperationSpec& spec,
                  const std::function<bool(const ops::Sizes&)>& too_large);

}  // namespace heddle::check
