#pragma once

#include <memory>

#include "heddle/check/operation.h"
#include "heddle/check/options.h"
#include "heddle/report/progress.h"

namespace heddle::check {

// The operation that --reference and --arg describe. Throws UsageError.
// It gives the function's result `options.result`, and sets `results` to how many there are.
std::unique_ptr<Operation> NewReferenceOperation(const CheckOptions& options, Device& device,
                                                 Progress& progress, int& results);

}  // namespace heddle::check
