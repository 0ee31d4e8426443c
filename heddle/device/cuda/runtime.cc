#include "heddle/device/cuda/runtime.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <list>
#include <mutex>

#include "heddle/core/error.h"
#include "heddle/device/cuda/device_scope.h"

namespace heddle::cuda {
namespace {

struct PinnedBlock {
  void* data = nullptr;
  size_t bytes = 0;
  EventPtr last_read;
};

}  // namespace

void Check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next launch would be blamed too.
  std::string message =
      fmt::format("{}: {} ({})", what, cudaGetErrorString(status), cudaGetErrorName(status));
  if (status == cudaErrorUnsupportedPtxVersion) {
    message +=
        ". This build has no machine code for the GPU, and the driver is too old to compile its "
        "PTX. Build heddle on this machine, or name the GPU's architecture in CUDAARCHS.";
  }
  if (status == cudaErrorMemoryAllocation) throw OutOfMemoryError(message);
  throw DeviceError(message);
}

void Upload(Stream& stream, void* destination, const void* source, int64_t bytes) {
  static std::mutex mutex;
  static auto& blocks = *new std::list<PinnedBlock>;  // Least recently used first.
  const std::lock_guard lock(mutex);
  const StreamScope scope(stream);
  auto block = std::find_if(blocks.begin(), blocks.end(), [&](const PinnedBlock& candidate) {
    return candidate.bytes >= static_cast<size_t>(bytes) &&
           (!candidate.last_read || candidate.last_read->IsDone());
  });
  if (block == blocks.end()) {
    PinnedBlock fresh{.bytes = std::bit_ceil<size_t>(std::max<int64_t>(bytes, 64 << 10))};
    Check(cudaHostAlloc(&fresh.data, fresh.bytes, cudaHostAllocPortable), "pinning host memory");
    block = blocks.insert(blocks.end(), fresh);
  }
  blocks.splice(blocks.end(), blocks, block);
  std::memcpy(block->data, source, bytes);
  Check(cudaMemcpyAsync(destination, block->data, bytes, cudaMemcpyHostToDevice, scope.native()),
        "upload");
  block->last_read = stream.Record();
}

}  // namespace heddle::cuda
