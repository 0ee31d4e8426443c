#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include "heddle/core/descriptor.h"
#include "heddle/core/error.h"
#include "heddle/core/machine.h"
#include "heddle/core/sizes.h"
#include "heddle/core/thread_pool.h"
#include "heddle/device/cpu/cpu_stream.h"
#include "heddle/device/device.h"

namespace heddle {
namespace {

SharedMemory Map(Descriptor file, int64_t bytes) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (data == MAP_FAILED) ThrowErrno("cannot map shared memory");
  const auto owner = std::make_shared<Descriptor>(std::move(file));
  const auto unmap = [owner, bytes](std::byte* mapped) { munmap(mapped, bytes); };
  return {
      .data = {static_cast<std::byte*>(data), unmap}, .bytes = bytes, .descriptor = owner->get()};
}

class Cpu final : public Device {
 public:
  Cpu()
      : Device({.model = ProcessorName(),
                .memory_bytes = UsableMemory(),
                .processors = PoolThreads()}) {}

  std::unique_ptr<Stream> NewStream() override { return NewPooledStream(); }

  void AwaitForeignWork() override {}

  // A memfd has no name to leak or to guess, and does not count against a small /dev/shm.
  SharedMemory NewSharedMemory(int64_t bytes) override {
    if (bytes > info().memory_bytes) {
      throw OutOfMemoryError(
          fmt::format("cpu is out of memory: cannot share {}", FormatBytes(bytes)));
    }
    Descriptor file(memfd_create("heddle", MFD_CLOEXEC));
    if (!file.is_open() || ftruncate(file.get(), bytes) != 0)
      ThrowErrno("cannot make shared memory");
    return Map(std::move(file), bytes);
  }

  SharedMemory OpenSharedMemory(const SharedMemory& remote) override {
    return Map(Descriptor(dup(remote.descriptor)), remote.bytes);
  }
};

}  // namespace

Device& CpuDevice() {
  static Device& cpu = *new Cpu;
  return cpu;
}

}  // namespace heddle
