#include "sparse_memory.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <sys/mman.h>

#include <mutex>
#include <unordered_map>

namespace heddle::cpu_gpus {
namespace {

constexpr size_t kSmallestMapping = 64 << 10;

class SparseAllocator final : public c10::Allocator {
 public:
  static SparseAllocator& Get() {
    static auto& only = *new SparseAllocator;
    return only;
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* data = bytes < kSmallestMapping ? c10::alloc_cpu(bytes) : Map(bytes);
    return {data, data, Release, c10::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override { return Release; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  void* Map(size_t bytes) {
    constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, kFlags, -1, 0);
    TORCH_CHECK(data != MAP_FAILED, "heddle's stand-in for a GPU cannot map ", bytes,
                " bytes. It needs overcommitted memory, and no `ulimit -v`");
    madvise(data, bytes, MADV_NOHUGEPAGE);
    const std::lock_guard lock(mutex_);
    sizes_[data] = bytes;
    return data;
  }

  static void Release(void* data) {
    const std::lock_guard lock(Get().mutex_);
    if (const auto mapped = Get().sizes_.extract(data)) {
      munmap(data, mapped.mapped());
    } else {
      c10::free_cpu(data);
    }
  }

  std::mutex mutex_;
  std::unordered_map<void*, size_t> sizes_;
};

}  // namespace

void UseSparseMemory() { c10::SetCPUAllocator(&SparseAllocator::Get(), UINT8_MAX); }

}  // namespace heddle::cpu_gpus
