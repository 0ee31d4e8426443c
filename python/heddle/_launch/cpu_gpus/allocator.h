#pragma once

// The GPUs' memory. It lies on the host, and is counted as PyTorch's allocator for CUDA would.

#include <c10/core/Storage.h>

#include <functional>

namespace heddle::cpu_gpus {

// The memory of a CPU storage as that of a GPU.
c10::DataPtr Adopt(c10::Storage on_cpu, c10::Device gpu);

c10::Allocator* GpuAllocator();

struct MemoryRules {
  uint64_t total = uint64_t{80} << 30;  // What a GPU says that it has.
  uint64_t limit = UINT64_MAX;          // What PyTorch may reserve of it.
  // If there is one, it is called in place of throwing, and the allocation succeeds.
  std::function<void()> on_exhaustion;
  // A release has negative bytes.
  std::function<void(const void* data, int64_t bytes)> on_change;
};
MemoryRules& Memory();

// While it is set, this thread's new blocks are left out of all counts.
bool& AllocatesUncounted();

}  // namespace heddle::cpu_gpus
