#include "heddle/device/remote_device.h"

#include "heddle/core/error.h"
#include "heddle/device/logical_gpu.h"

namespace heddle {
namespace {

class IdleStream final : public Stream {
 public:
  EventPtr Record() override { return LogicalGpu::Host().stream().Record(); }
  EventPtr RecordTimed() override { return LogicalGpu::Host().stream().RecordTimed(); }
  void Wait(const EventPtr& /*event*/) override {}
  void Synchronize() override {}
  void EnqueueHost(std::function<void()> /*task*/) override {}
  void CopyBytes(void* /*destination*/, const void* /*source*/, int64_t /*bytes*/) override {}
  void* Allocate(int64_t /*bytes*/) override { return nullptr; }
  void Free(void* /*data*/, int64_t /*bytes*/) noexcept override {}
  void* NativeHandle() override { return nullptr; }
};

class RemoteDevice final : public Device {
 public:
  explicit RemoteDevice(const DeviceInfo& info) : Device(info) {}

  std::unique_ptr<Stream> NewStream() override { return std::make_unique<IdleStream>(); }
  void AwaitForeignWork() override {}
  SharedMemory NewSharedMemory(int64_t /*bytes*/) override { throw Refusal(); }
  SharedMemory OpenSharedMemory(const SharedMemory& /*remote*/) override { throw Refusal(); }

 private:
  UsageError Refusal() const { return UsageError(name() + " has no memory in this process"); }
};

}  // namespace

std::unique_ptr<Device> NewRemoteDevice(const DeviceInfo& info) {
  return std::make_unique<RemoteDevice>(info);
}

}  // namespace heddle
