#include "heddle/device/cpu/host_memory.h"

#include <sys/mman.h>

#include <atomic>
#include <cstdlib>

#include "heddle/device/device.h"

namespace heddle {
namespace {

constexpr int64_t kHugePage = 2 << 20;

std::atomic<int64_t> bytes_held;

}  // namespace

void* AllocateHostMemory(int64_t bytes) {
  const bool huge = bytes >= 2 * kHugePage;
  void* data = nullptr;
  if (bytes_held.fetch_add(bytes) + bytes > CpuDevice().info().memory_bytes ||
      posix_memalign(&data, huge ? kHugePage : 256, bytes) != 0) {
    bytes_held -= bytes;
    return nullptr;
  }
  if (huge) madvise(data, bytes, MADV_HUGEPAGE);  // Far fewer page faults on first use.
  return data;
}

void FreeHostMemory(void* data, int64_t bytes) noexcept {
  std::free(data);
  bytes_held -= bytes;
}

}  // namespace heddle
