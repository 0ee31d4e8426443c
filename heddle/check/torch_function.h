#pragma once

#include <memory>

#include "heddle/core/files.h"
#include "heddle/harness/python_kernel.h"

namespace heddle::check {

// Loads `body`, as Operation::TorchBody gives it. Its file goes into `folder`, which must outlive
// it. Throws UsageError, as when there is no PyTorch.
std::shared_ptr<harness::PythonKernel> LoadTorchFunction(
    const ops::Operation& operation, const ops::Problem& forward, const std::string& body,
    const ScratchFolder& folder, harness::WorkerOptions worker, Progress& progress);

}  // namespace heddle::check
