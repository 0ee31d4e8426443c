#include "heddle/device/device.h"

#include <fmt/format.h>

#include "heddle/core/error.h"
#include "heddle/core/text.h"
#include "heddle/device/cuda_devices.h"

namespace heddle {
namespace {

// Never destroyed: the driver may have shut down before static destructors run.
const CudaDevices& Gpus() {
  static const CudaDevices& devices = *new CudaDevices(FindCudaDevices());
  return devices;
}

}  // namespace

std::string_view Name(DeviceKind kind) { return kind == DeviceKind::kCpu ? "cpu" : "cuda"; }

DeviceKind ParseDeviceKind(std::string_view name) {
  if (name == "cpu") return DeviceKind::kCpu;
  if (name == "cuda") return DeviceKind::kCuda;
  throw UsageError(fmt::format("unknown device '{}'. Say cpu or cuda.", name));
}

std::string Device::name() const {
  const std::string own = kind() == DeviceKind::kCpu ? "cpu" : fmt::format("cuda:{}", info_.index);
  return info_.process ? fmt::format("{} of process {}", own, *info_.process) : own;
}

std::unique_ptr<Stream> Device::AdoptStream(void* /*native*/) {
  throw UsageError(name() + " has no CUDA streams");
}

int CudaDeviceCount() { return static_cast<int>(Gpus().devices.size()); }

std::string WhyNoCuda() { return Gpus().why_none; }

bool GpusCanShareMemory() { return CudaDeviceCount() > 0 && Gpus().are_all_peers; }

Device& CudaDevice(int index) {
  if (CudaDeviceCount() == 0) throw DeviceError("CUDA is not available: " + WhyNoCuda());
  if (index < 0 || index >= CudaDeviceCount()) {
    throw DeviceError(fmt::format("there is no cuda:{}; this machine shows {}", index,
                                  Count(CudaDeviceCount(), "GPU")));
  }
  return *Gpus().devices[index];
}

Device& GetDevice(DeviceKind kind) { return kind == DeviceKind::kCpu ? CpuDevice() : CudaDevice(); }

Device& DefaultDevice() { return CudaDeviceCount() > 0 ? CudaDevice() : CpuDevice(); }

}  // namespace heddle
