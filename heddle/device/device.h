// Public.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "heddle/device/stream.h"

namespace heddle {

enum class DeviceKind : uint8_t { kCpu, kCuda };

// "cpu" or "cuda".
std::string_view Name(DeviceKind kind);
DeviceKind ParseDeviceKind(std::string_view name);

struct DeviceInfo {
  DeviceKind kind = DeviceKind::kCpu;
  int index = 0;
  std::string model;
  int64_t memory_bytes = 0;
  int processors = 0;          // Threads of the pool, or multiprocessors.
  int capability = 0;          // 90 for sm_90; 0 on the CPU.
  std::string pci;             // A GPU's domain:bus:device.
  std::optional<int> process;  // Set if the device is another process's.
};

// Internal. Device memory that another process of the same user can open. The pointers own the
// mapping.
struct SharedMemory {
  std::shared_ptr<std::byte> data;
  int64_t bytes = 0;
  // What the other process needs: a CUDA IPC handle, or on the CPU a descriptor owned by `data`.
  std::string token;
  int descriptor = -1;
};

// A physical device. Devices live as long as the process, and all methods are thread-safe. Only
// heddle derives from this class.
class Device {
 public:
  virtual ~Device() = default;

  const DeviceInfo& info() const { return info_; }
  DeviceKind kind() const { return info_.kind; }
  // "cpu", "cuda:0", "cuda:1 of process 3".
  std::string name() const;

  virtual std::unique_ptr<Stream> NewStream() = 0;
  // Works on a cudaStream_t that the caller owns and keeps alive. Other devices throw UsageError.
  virtual std::unique_ptr<Stream> AdoptStream(void* native);

  // Blocks until all work that this process launched on a GPU has ended, whoever launched it, and
  // throws DeviceError if any failed. Does nothing on the CPU.
  virtual void AwaitForeignWork() = 0;

  // Internal. Throws OutOfMemoryError.
  virtual SharedMemory NewSharedMemory(int64_t bytes) = 0;
  // Internal. Takes another process's `bytes`, `token` and `descriptor`.
  virtual SharedMemory OpenSharedMemory(const SharedMemory& remote) = 0;

 protected:
  explicit Device(DeviceInfo info) : info_(std::move(info)) {}

 private:
  DeviceInfo info_;
};

Device& CpuDevice();

// Loads the driver on first use. 0 where there is no driver or GPU, or no CUDA in this build.
int CudaDeviceCount();
std::string WhyNoCuda();
// Internal. Whether there are GPUs, and each can open the SharedMemory of every other.
bool GpusCanShareMemory();

// Throws DeviceError with the reason if there is no such GPU.
Device& CudaDevice(int index = 0);

// The CPU, or the first GPU.
Device& GetDevice(DeviceKind kind);

// The first GPU if there is one, otherwise the CPU.
Device& DefaultDevice();

}  // namespace heddle
