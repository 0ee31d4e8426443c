#pragma once

// The child process that hosts a user's kernel, so that nothing the kernel does can reach the
// judge.
//
// Requests, with replies of ["ok", remark], ["refused", reason] or ["error", reason]:
//   ["device", kind]                       start CUDA if the kernel needs it
//   ["load", library, symbol]
//   ["map", kind, bytes, token]            the arena, with its descriptor on the CPU
//   ["call", word...]                      p<offset>: a pointer into the arena; i<integer>;
//                                          r<bits>: a real; g<offset>: a gap to make unreadable
//                                          a<bytes>: pass a copy of the next tensor in an
//                                          allocation of its own, whose bounds a sanitizer knows
// On a bad access the worker writes kFaultMark and the arena offset to standard error as it dies.

#include <string_view>

namespace heddle::check {

// The first argument that makes the heddle program a worker.
inline constexpr std::string_view kWorkerArgument = "--internal-kernel-worker";
inline constexpr std::string_view kFaultMark = "\nheddle-fault-offset ";

// Serves descriptor 3 until the parent closes it.
void ServeKernel();

}  // namespace heddle::check
