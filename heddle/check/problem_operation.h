#pragma once

#include "heddle/check/reference_operation.h"
#include "heddle/check/request.h"

namespace heddle::check {

// The operation that --problem stands for: the model of a problem of KernelBench, on the inputs
// that the problem makes. `answer` is the kernel's, and `device` too. Throws UsageError.
std::unique_ptr<ReferenceOperation> LoadProblem(const Request& request,
                                                const harness::Abilities& answer, Device& device,
                                                Progress& progress);

}  // namespace heddle::check
