#pragma once

#include <memory>

#include "heddle/device/logical_gpu.h"

namespace heddle::cuda {

// Room for a kernel's own use, which does not count against a rank's cap.
std::shared_ptr<std::byte> Workspace(const LogicalGpu& gpu, int64_t bytes);

}  // namespace heddle::cuda
