#pragma once

// The C++ that heddle puts around a user's source.

#include <string>

#include "heddle/harness/options.h"
#include "heddle/ops/signature.h"

namespace heddle::harness {

// A function that sources compiled for CUDA gain: it returns the name of their own runtime's last
// error, or null. A refused launch is otherwise invisible from outside the library.
inline constexpr const char* kLastErrorSymbol = "heddle_last_cuda_error";

inline bool IsC(const Path& source) { return source.extension() == ".c"; }

// Text that comes before a source. Generated kernels often include nothing at all.
std::string Prelude(const Path& source, std::string_view text, DeviceKind kind);

// The function that the worker calls. A __global__ or plain C++ kernel cannot be called by its
// name, so it gets a launcher, whose source follows the kernel's.
struct EntryPoint {
  std::string symbol;
  std::string launcher;  // Empty if it needs none.
};

// It reads the source.
EntryPoint EntryPointOf(const KernelFile& kernel, const ops::Signature& signature);

// The C type in which the worker passes an argument.
std::string_view TypeOf(const ops::Argument& argument);

// Whether EntryPointOf writes a launcher for the function.
bool NeedsLauncher(const KernelFile& kernel, const std::string& symbol);

}  // namespace heddle::harness
