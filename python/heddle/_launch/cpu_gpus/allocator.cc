#include "allocator.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>

#include <cmath>
#include <cstdlib>
#include <mutex>

#include "block_cache.h"
#include "devices.h"

namespace heddle::cpu_gpus {
namespace {

bool WantsExpandableSegments() {
  for (const char* variable : {"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"}) {
    if (const char* value = std::getenv(variable))
      return std::string_view(value).find("expandable_segments:True") != std::string_view::npos;
  }
  return false;
}

std::string InGib(uint64_t bytes) {
  return c10::str(std::round(static_cast<double>(bytes) / (1 << 30) * 100) / 100, " GiB");
}

class Allocator final : public c10::DeviceAllocator {
 public:
  static Allocator& Get() {
    static auto& only = *new Allocator;
    return only;
  }

  // The host's memory is asked for last, so that a request beyond the GPU's gets the GPU's error.
  template <typename MakeStorage>
  c10::DataPtr Make(uint64_t bytes, c10::Device gpu, const MakeStorage& make_storage) {
    auto block = std::make_unique<Block>();
    if (bytes > 0 && !AllocatesUncounted()) Take(bytes, gpu, *block);
    block->on_cpu = make_storage();
    void* data = block->on_cpu.mutable_data();
    if (block->bytes > 0 && Memory().on_change) Memory().on_change(data, block->bytes);
    return {data, block.release(), [](void* own) { delete static_cast<Block*>(own); }, gpu};
  }

  c10::DataPtr allocate(size_t bytes) override {
    return Make(bytes, Resolve(c10::kCUDA), [bytes] {
      return c10::Storage(c10::Storage::use_byte_size_t(), static_cast<int64_t>(bytes),
                          c10::GetCPUAllocator());
    });
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override {
    const std::lock_guard lock(mutex_);
    for (auto& [index, gpu] : gpus_) gpu.ReleaseUnused();
  }
  void recordStream(const c10::DataPtr& /*data*/, c10::Stream /*stream*/) override {}
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
    const std::lock_guard lock(mutex_);
    c10::CachingDeviceAllocator::DeviceStats all;
    const Gpu gpu = gpus_.contains(index) ? gpus_[index] : Gpu();
    all.allocated_bytes[0] = all.active_bytes[0] = gpu.allocated;
    all.requested_bytes[0] = gpu.requested;
    all.reserved_bytes[0] = gpu.reserved;
    all.num_alloc_retries = gpu.retries;
    all.num_ooms = gpu.failures;
    return all;
  }
  void resetAccumulatedStats(c10::DeviceIndex index) override {
    Reset(index, &Stat::reset_accumulated);
  }
  void resetPeakStats(c10::DeviceIndex index) override { Reset(index, &Stat::reset_peak); }
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) override {
    const uint64_t reserved = getDeviceStats(index).reserved_bytes[0].current;
    const uint64_t usable = std::min(Memory().total, Memory().limit);
    return {usable - std::min(reserved, usable), Memory().total};
  }

 private:
  using Stat = c10::CachingAllocator::Stat;

  struct Gpu {
    void ReleaseUnused() {
      cache->ReleaseUnused();
      reserved.decrease(reserved.current - cache->reserved());
    }

    std::shared_ptr<BlockCache> cache = std::make_shared<BlockCache>(WantsExpandableSegments());
    Stat requested, allocated, reserved;
    int64_t retries = 0, failures = 0;
  };

  struct Block {
    ~Block() {
      if (bytes > 0) Get().Give(*this);
    }

    c10::Storage on_cpu;
    int64_t bytes = 0;
    c10::DeviceIndex gpu = 0;
    BlockCache::Address address = 0;
  };

  void Take(uint64_t bytes, c10::Device device, Block& block) {
    const std::lock_guard lock(mutex_);
    Gpu& gpu = gpus_[device.index()];
    const c10::StreamId stream = CurrentStream(device);
    const auto fits = [&] {
      const uint64_t more = gpu.cache->Shortfall(bytes, stream);
      return more == 0 || gpu.cache->reserved() + more <= Memory().limit;
    };
    if (!fits()) {
      ++gpu.retries;
      gpu.ReleaseUnused();
    }
    if (!fits()) {
      ++gpu.failures;
      TORCH_CHECK_WITH(
          OutOfMemoryError, Memory().on_exhaustion, "CUDA out of memory. Tried to allocate ",
          InGib(bytes), ". GPU ", int{device.index()}, " has a total capacity of ",
          InGib(Memory().limit), " (heddle's --memory), of which PyTorch has reserved ",
          InGib(gpu.reserved.current), " and allocated ", InGib(gpu.allocated.current));
      Memory().on_exhaustion();
    }
    block.address = gpu.cache->Take(bytes, stream);
    block.bytes = static_cast<int64_t>(bytes);
    block.gpu = device.index();
    gpu.requested.increase(bytes);
    gpu.allocated.increase(gpu.cache->SizeOf(block.address));
    gpu.reserved.increase(gpu.cache->reserved() - gpu.reserved.current);
  }

  void Give(const Block& block) {
    if (block.on_cpu && Memory().on_change) Memory().on_change(block.on_cpu.data(), -block.bytes);
    const std::lock_guard lock(mutex_);
    Gpu& gpu = gpus_[block.gpu];
    gpu.requested.decrease(block.bytes);
    gpu.allocated.decrease(gpu.cache->SizeOf(block.address));
    gpu.cache->Give(block.address);
  }

  void Reset(c10::DeviceIndex index, void (Stat::*reset)()) {
    const std::lock_guard lock(mutex_);
    if (!gpus_.contains(index)) return;
    Gpu& gpu = gpus_[index];
    for (Stat* stat : {&gpu.requested, &gpu.allocated, &gpu.reserved}) (stat->*reset)();
  }

  std::mutex mutex_;
  // One is added at its first allocation, so that a script can still choose expandable segments.
  std::map<c10::DeviceIndex, Gpu> gpus_;
};

}  // namespace

c10::DataPtr Adopt(c10::Storage on_cpu, c10::Device gpu) {
  return Allocator::Get().Make(on_cpu.nbytes(), gpu, [&] { return std::move(on_cpu); });
}

c10::Allocator* GpuAllocator() { return &Allocator::Get(); }

MemoryRules& Memory() {
  static auto& only = *new MemoryRules;
  return only;
}

bool& AllocatesUncounted() {
  thread_local bool is_set = false;
  return is_set;
}

}  // namespace heddle::cpu_gpus

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" void heddle_limit_memory(uint64_t total, uint64_t limit) {
  heddle::cpu_gpus::Memory().total = total;
  heddle::cpu_gpus::Memory().limit = limit;
}
