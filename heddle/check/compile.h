#pragma once

#include <string>
#include <vector>

#include "heddle/check/options.h"
#include "heddle/core/error.h"
#include "heddle/report/progress.h"

namespace heddle::check {

// The compiler refused a source. The message holds its first complaints.
class CompileError : public UsageError {
 public:
  using UsageError::UsageError;
};

// A function that sources compiled for CUDA gain: it returns the name of their own runtime's last
// error, or null. A refused launch is otherwise invisible from outside the library.
inline constexpr const char* kLastErrorSymbol = "heddle_last_cuda_error";

bool IsSharedLibrary(const Path& kernel);

// What a kernel file is written for. Throws UsageError if it is missing or of no known kind.
DeviceKind KindOfKernel(const Path& kernel);

// The shared library for `options.kernel`: itself, or one compiled for `device`. Results are cached
// under the contents of every file that went into them, system headers aside.
Path BuildKernel(const CheckOptions& options, const Device& device, Progress& progress);

}  // namespace heddle::check
