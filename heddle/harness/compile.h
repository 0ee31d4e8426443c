#pragma once

#include <string>
#include <vector>

#include "heddle/core/error.h"
#include "heddle/harness/options.h"
#include "heddle/report/progress.h"

namespace heddle::harness {

// The compiler refused a source. The message holds its first complaints.
class CompileError : public UsageError {
 public:
  CompileError(const std::string& message, std::string all)
      : UsageError(message), output(std::move(all)) {}

  std::string output;
};

// What a kernel file is written for. Throws UsageError if it is missing or of no known kind.
DeviceKind DeviceKindOf(const KernelFile& file);

// What a kernel is compiled for.
struct Target {
  DeviceKind kind = DeviceKind::kCpu;
  int capability = 0;  // Such as 90.

  static Target Of(const Device& device) { return {device.kind(), device.info().capability}; }
  // As nvcc writes it after "sm_".
  std::string Architecture() const;
};

struct BuiltKernel {
  Path library;
  std::vector<Path> sources;  // With every header, if the user's cache was used.
};

// The shared library for `kernel`: itself, or one compiled for `target` with the text of `launcher`
// after it. The user's cache keeps each object under the contents of every file that the
// preprocessor reads for it now, and the objects are always linked anew.
BuiltKernel BuildKernel(const KernelFile& kernel, const std::string& launcher, Target target,
                        Progress& progress);

// The run-time library that the compiler of a C or C++ source has for -fsanitize=address.
std::optional<Path> FindAddressSanitizer(const Path& source);

// In CUDA_HOME, on PATH, or beside the nvcc that heddle was built with.
std::optional<Path> FindCudaTool(const std::string& name);

}  // namespace heddle::harness
