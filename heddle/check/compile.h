#pragma once

#include <string>
#include <vector>

#include "heddle/check/call.h"
#include "heddle/core/error.h"
#include "heddle/report/progress.h"

namespace heddle::check {

// The compiler refused a source. The message holds its first complaints.
class CompileError : public UsageError {
 public:
  CompileError(const std::string& message, std::string all)
      : UsageError(message), output(std::move(all)) {}

  std::string output;
};

// A function that sources compiled for CUDA gain: it returns the name of their own runtime's last
// error, or null. A refused launch is otherwise invisible from outside the library.
inline constexpr const char* kLastErrorSymbol = "heddle_last_cuda_error";

bool IsSharedLibrary(const Path& kernel);

// What a kernel file is written for. Throws UsageError if it is missing or of no known kind.
DeviceKind KindOfKernel(const Path& kernel);

struct BuiltKernel {
  Path library;
  std::vector<Path> sources;  // With every header, if the user's cache was used.
};

// The shared library for `options.kernel`: itself, or one compiled for `device`. The user's cache
// keeps each object under the contents of every file that the preprocessor reads for it now, and
// the objects are always linked anew. With a `folder`, the library goes there and nothing is
// cached.
BuiltKernel BuildKernel(const Call& call, const CheckOptions& options, const Device& device,
                        Progress& progress, const Path& folder = {});

// The run-time library that the compiler of a C or C++ source has for -fsanitize=address.
std::optional<Path> FindAddressSanitizer(const Path& source);

// Text that comes before a source. Generated kernels often include nothing at all.
std::string Prelude(const Path& source, std::string_view text, DeviceKind kind);

// What Call::needs_launcher is to be; it reads the source.
bool NeedsLauncher(const Call& call, const CheckOptions& options);
// The function that is called: the kernel's own, or the launcher of a __global__ or plain C++ one.
std::string EntrySymbol(const Call& call);
// That launcher's source, to follow the kernel's; "" if it needs none.
std::string LauncherSource(const Call& call, const CheckOptions& options);

// In CUDA_HOME, on PATH, or beside the nvcc that heddle was built with.
std::optional<Path> FindCudaTool(const std::string& name);

}  // namespace heddle::check
