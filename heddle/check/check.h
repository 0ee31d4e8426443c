// Public.
#pragma once

#include "heddle/check/options.h"
#include "heddle/check/report.h"
#include "heddle/report/progress.h"

namespace heddle {

// Runs a kernel over a sweep of shapes and inputs, and compares it with a float64 reference. A
// fault of the kernel, a crash or a hang included, is a finding. Being unable to check throws:
// UsageError, OutOfMemoryError or DeviceError.
CheckReport Check(const CheckOptions& options, Progress& progress = Progress::Silent());

}  // namespace heddle
