#pragma once

#include <string>

#include "heddle/harness/options.h"
#include "heddle/ops/signature.h"
#include "heddle/report/progress.h"

namespace heddle::harness {

// Fills in the call and the precision from a source's parameter names and types, where the user
// gave no call and the usual one does not fit, and says what was assumed. Throws UsageError if it
// cannot, or if a __global__ function has no --grid.
//
// A function may have the usual call's name and types, with parameter names that say nothing. Only
// a pass bears that order out, so the result is then what to ask of the user after a failure.
std::string InferCall(const KernelFile& source, ops::SignatureOptions& options, Progress& progress);

}  // namespace heddle::harness
