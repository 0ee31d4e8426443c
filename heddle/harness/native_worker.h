#pragma once

// The child process that hosts a compiled kernel, so that nothing the kernel does can reach the
// judge. protocol.h gives its requests.

#include <string_view>

namespace heddle::harness {

// The first argument that makes the heddle program a worker.
inline constexpr std::string_view kWorkerArgument = "--internal-kernel-worker";

// A signal handler cannot safely build a reply. So on a bad access the worker writes this, and the
// offset in the arena, to standard error as it dies.
inline constexpr std::string_view kFaultMark = "\nheddle-fault-offset ";

// Serves descriptor 3 until the parent closes it.
void ServeKernel();

}  // namespace heddle::harness
