#pragma once

#include "heddle/harness/worker_kernel.h"

namespace heddle::harness {

// Picks the worker for the file's language. Throws UsageError.
std::unique_ptr<WorkerKernel> OpenKernel(const KernelFile& file, const WorkerOptions& options,
                                         Progress& progress);

}  // namespace heddle::harness
