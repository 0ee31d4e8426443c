#pragma once

#include <memory>

#include "heddle/harness/options.h"
#include "heddle/ops/operation.h"
#include "heddle/report/progress.h"

namespace heddle::check {

// The operation whose outputs are the gradients of one of heddle's own, with the types of
// `forward`, or null. PyTorch is started for it only once a gradient is to be judged.
std::unique_ptr<ops::Operation> BackwardOfBuiltIn(const ops::Operation& operation,
                                                  const ops::Problem& forward,
                                                  const harness::WorkerOptions& worker,
                                                  Device& device, Progress& progress);

}  // namespace heddle::check
