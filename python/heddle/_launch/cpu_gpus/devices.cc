#include "devices.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/alloc_cpu.h>

#include <array>
#include <chrono>
#include <cstring>
#include <mutex>
#include <random>
#include <set>

#include "allocator.h"

namespace heddle::cpu_gpus {
namespace {

using c10::Device;
using c10::DeviceIndex;
using c10::kCUDA;
using c10::Stream;

constexpr int kMostGpus = 128;

int gpu_count = 0;
thread_local DeviceIndex current_gpu = 0;
thread_local std::array<c10::StreamId, kMostGpus> current_streams{};

// An operator has ended when it returns, so streams and events have only names and times.
class Guard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return kCUDA; }
  DeviceIndex deviceCount() const noexcept override { return static_cast<DeviceIndex>(gpu_count); }
  Device getDevice() const override { return {kCUDA, current_gpu}; }
  void setDevice(Device device) const override { current_gpu = Resolve(device).index(); }
  void uncheckedSetDevice(Device device) const noexcept override { current_gpu = device.index(); }
  Device exchangeDevice(Device device) const override {
    return {kCUDA, std::exchange(current_gpu, Resolve(device).index())};
  }

  Stream getStream(Device device) const override {
    return Stream(Stream::UNSAFE, Resolve(device), current_streams.at(Resolve(device).index()));
  }
  Stream getDefaultStream(Device device) const override {
    return Stream(Stream::DEFAULT, Resolve(device));
  }
  Stream getNewStream(Device device, int /*priority*/) const override {
    static std::atomic<c10::StreamId> last = 0;
    return Stream(Stream::UNSAFE, Resolve(device), ++last);
  }
  Stream getStreamFromGlobalPool(Device device, bool /*is_urgent*/) const override {
    return getNewStream(device, 0);
  }
  Stream exchangeStream(Stream stream) const override {
    return Stream(Stream::UNSAFE, stream.device(),
                  std::exchange(current_streams.at(stream.device_index()), stream.id()));
  }
  bool queryStream(const Stream& /*stream*/) const override { return true; }
  void synchronizeStream(const Stream& /*stream*/) const override {}
  void synchronizeDevice(DeviceIndex /*gpu*/) const override {}

  void record(void** event, const Stream& /*stream*/, DeviceIndex /*gpu*/,
              c10::EventFlag /*flag*/) const override {
    if (*event == nullptr) *event = new Time;
    *static_cast<Time*>(*event) = std::chrono::steady_clock::now();
  }
  void destroyEvent(void* event, DeviceIndex /*gpu*/) const noexcept override {
    delete static_cast<Time*>(event);
  }
  void block(void* /*event*/, const Stream& /*stream*/) const override {}
  bool queryEvent(void* /*event*/) const override { return true; }
  void synchronizeEvent(void* /*event*/) const override {}
  double elapsedTime(void* start, void* end, DeviceIndex /*gpu*/) const override {
    const auto time = *static_cast<Time*>(end) - *static_cast<Time*>(start);
    return std::chrono::duration<double, std::milli>(time).count();
  }

 private:
  using Time = std::chrono::steady_clock::time_point;
};

// Ordinary memory, which is remembered so that is_pinned() can answer.
class PinnedAllocator final : public c10::Allocator {
 public:
  static PinnedAllocator& Get() {
    static auto& only = *new PinnedAllocator;
    return only;
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    const std::lock_guard lock(mutex_);
    blocks_.insert(data);
    return {data, data, Release, c10::kCPU};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
  bool Owns(const void* data) {
    const std::lock_guard lock(mutex_);
    return blocks_.contains(data);
  }

 private:
  static void Release(void* data) {
    const std::lock_guard lock(Get().mutex_);
    Get().blocks_.erase(data);
    c10::free_cpu(data);
  }

  std::mutex mutex_;
  std::set<const void*> blocks_;
};

// Its state is a seed and an offset, as libraries expect who move the offset for each shard.
class Generator final : public c10::GeneratorImpl {
 public:
  explicit Generator(Device gpu)
      : GeneratorImpl(gpu, c10::DispatchKeySet(c10::DispatchKey::CUDA)) {}

  void set_current_seed(uint64_t seed) override { state_ = {seed, 0}; }
  uint64_t current_seed() const override { return state_.seed; }
  void set_offset(uint64_t offset) override { state_.offset = offset; }
  uint64_t get_offset() const override { return state_.offset; }
  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(true));
    return state_.seed;
  }
  void set_state(const c10::TensorImpl& state) override {
    at::detail::check_rng_state(state);
    TORCH_CHECK(state.numel() == sizeof(State), "RNG state is wrong size");
    std::memcpy(&state_, state.data(), sizeof(State));
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::TensorBase state = at::detail::empty_cpu({sizeof(State)}, at::kByte);
    std::memcpy(state.data_ptr(), &state_, sizeof(State));
    return state.getIntrusivePtr();
  }

 private:
  struct State {
    uint64_t seed, offset;
  };

  GeneratorImpl* clone_impl() const override {
    auto* copy = new Generator(device());
    copy->state_ = state_;
    return copy;
  }

  State state_{c10::default_rng_seed_val, 0};
};

class Hooks final : public at::CUDAHooksInterface {
 public:
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool hasPrimaryContext(DeviceIndex /*gpu*/) const override { return true; }
  int getNumGPUs() const override { return gpu_count; }
  DeviceIndex deviceCount() const override { return static_cast<DeviceIndex>(gpu_count); }
  DeviceIndex current_device() const override { return current_gpu; }
  DeviceIndex getCurrentDevice() const override { return current_gpu; }
  void deviceSynchronize(DeviceIndex /*gpu*/) const override {}
  c10::Allocator* getCUDADeviceAllocator() const override { return GpuAllocator(); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return &PinnedAllocator::Get(); }
  bool isPinnedPtr(const void* data) const override { return PinnedAllocator::Get().Owns(data); }
  std::string showConfig() const override { return "  - CUDA: heddle's stand-in on the CPU\n"; }

  at::Generator getNewGenerator(DeviceIndex gpu) const override {
    return at::make_generator<Generator>(Resolve({kCUDA, gpu}));
  }
  const at::Generator& getDefaultGenerator(DeviceIndex gpu) const override {
    static const auto& all = *[this] {
      auto* made = new std::vector<at::Generator>;
      for (int i = 0; i < gpu_count; ++i)
        made->push_back(getNewGenerator(static_cast<DeviceIndex>(i)));
      return made;
    }();
    return all[Resolve({kCUDA, gpu}).index()];
  }
};

}  // namespace

Device Resolve(Device device) {
  TORCH_CHECK(device.index() < gpu_count, "CUDA error: invalid device ordinal: this node has no ",
              device, ". LOCAL_RANK is a rank's own GPU");
  return {kCUDA, device.has_index() ? device.index() : current_gpu};
}

c10::StreamId CurrentStream(Device gpu) { return current_streams.at(gpu.index()); }

at::Generator Draw(const std::optional<at::Generator>& generator, Device gpu) {
  constexpr uint64_t kStep = 4;  // CUDA's offsets are multiples of this.
  at::Generator source = generator && generator->defined()
                             ? *generator
                             : at::detail::getCUDAHooks().getDefaultGenerator(gpu.index());
  TORCH_CHECK(source.device().is_cuda(), "Expected a 'cuda' device type for generator but found '",
              source.device().type(), "'");
  const std::lock_guard lock(source.mutex());
  const uint64_t seed = source.current_seed();
  const uint64_t offset = source.get_offset();
  source.set_offset(offset + kStep);
  std::array<uint32_t, 1> mixed{};
  std::seed_seq{seed, seed >> 32, offset, offset >> 32}.generate(mixed.begin(), mixed.end());
  return at::detail::createCPUGenerator(mixed[0]);
}

void InstallDevices(int count) {
  gpu_count = count;
  c10::impl::device_guard_impl_registry[static_cast<size_t>(kCUDA)] = new Guard;
  c10::SetAllocator(kCUDA, GpuAllocator(), UINT8_MAX);
  // PyTorch makes its hooks once, as it is imported, and they have no state but their class.
  static_assert(sizeof(Hooks) == sizeof(at::CUDAHooksInterface));
  new (const_cast<at::CUDAHooksInterface*>(&at::detail::getCUDAHooks())) Hooks;
}

}  // namespace heddle::cpu_gpus
