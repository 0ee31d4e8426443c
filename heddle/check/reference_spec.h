#pragma once

// The OperationSpec of a user's reference.

#include "heddle/check/reference.h"
#include "heddle/harness/python_kernel.h"

namespace heddle::check {

// From --arg and --out, and from the results that `function` gives at a few sizes which `shape`
// allows. It has no kinds of input yet. Throws UsageError.
ops::OperationSpec SpecOfReference(const Reference& reference, const std::vector<ops::Term>& shape,
                                   harness::PythonKernel& function, DeviceKind device);

// Its backward pass: a cotangent for the main results, and a gradient for each real input. The
// types are those of `forward`. Nothing if it has no real result, or no real input.
std::optional<ops::OperationSpec> SpecOfBackward(ops::OperationSpec spec,
                                                 const ops::Problem& forward);

// Rounds sizes up until the formulas' divisions by other sizes leave nothing over.
void RoundDividends(const ops::OperationSpec& spec, ops::Sizes& sizes);

}  // namespace heddle::check
