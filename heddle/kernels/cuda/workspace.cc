#include "heddle/kernels/cuda/workspace.h"

#include "heddle/core/error.h"

namespace heddle::cuda {

std::shared_ptr<std::byte> Workspace(const LogicalGpu& gpu, int64_t bytes) {
  Stream& stream = gpu.stream();
  auto* data = static_cast<std::byte*>(stream.Allocate(bytes));
  if (data == nullptr)
    throw OutOfMemoryError(gpu.name() + " is out of memory for a kernel's workspace");
  return {data, [&stream, bytes](std::byte* own) { stream.Free(own, bytes); }};
}

}  // namespace heddle::cuda
