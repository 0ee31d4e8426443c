#include <fmt/format.h>

#include "heddle/core/error.h"
#include "heddle/device/cuda/cuda_stream.h"
#include "heddle/device/cuda/device_scope.h"
#include "heddle/device/cuda/runtime.h"
#include "heddle/device/cuda_devices.h"

namespace heddle {
namespace {

using cuda::Check;
using cuda::DeviceScope;

constexpr int kOldestCapability = 80;

class Gpu final : public Device {
 public:
  explicit Gpu(const DeviceInfo& info) : Device(info), context_(info.index) {}

  std::unique_ptr<Stream> NewStream() override { return cuda::NewStream(context_); }

  std::unique_ptr<Stream> AdoptStream(void* native) override {
    return cuda::AdoptStream(context_, static_cast<cudaStream_t>(native));
  }

  void AwaitForeignWork() override {
    const DeviceScope scope(context_.Primary());
    Check(cudaDeviceSynchronize(), "the GPU reports");
  }

  SharedMemory NewSharedMemory(int64_t bytes) override {
    const DeviceScope scope(context_.Primary());
    void* data = nullptr;
    Check(cudaMalloc(&data, bytes), "allocating memory to share");
    SharedMemory shared{.data = Own(data, cudaFree), .bytes = bytes};
    cudaIpcMemHandle_t handle;
    Check(cudaIpcGetMemHandle(&handle, data), "sharing GPU memory");
    shared.token.assign(handle.reserved, sizeof(handle.reserved));
    return shared;
  }

  SharedMemory OpenSharedMemory(const SharedMemory& remote) override {
    const DeviceScope scope(context_.Primary());
    cudaIpcMemHandle_t handle{};
    remote.token.copy(handle.reserved, sizeof(handle.reserved));
    void* data = nullptr;
    Check(cudaIpcOpenMemHandle(&data, handle, cudaIpcMemLazyEnablePeerAccess),
          "opening shared GPU memory");
    return {.data = Own(data, cudaIpcCloseMemHandle), .bytes = remote.bytes};
  }

 private:
  std::shared_ptr<std::byte> Own(void* data, cudaError_t (*release)(void*)) {
    return {static_cast<std::byte*>(data), [primary = context_.Primary(), release](std::byte* own) {
              const DeviceScope scope(primary);
              release(own);
            }};
  }

  cuda::Context context_;
};

std::string Explain(cudaError_t status) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) return "no NVIDIA driver is installed";
  if (status == cudaErrorInsufficientDriver) {
    return fmt::format("the driver serves CUDA {}.{}, and this build needs {}", driver / 1000,
                       driver % 1000 / 10, CUDART_VERSION / 1000);
  }
  if (status == cudaErrorNoDevice) return "the driver shows no GPU; see CUDA_VISIBLE_DEVICES";
  return cudaGetErrorString(status);
}

}  // namespace

CudaDevices FindCudaDevices() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess) return {.why_none = Explain(status)};

  CudaDevices found;
  for (int index = 0; index < count; ++index) {
    cudaDeviceProp properties{};
    Check(cudaGetDeviceProperties(&properties, index), "reading a GPU's properties");
    const DeviceInfo info{.kind = DeviceKind::kCuda,
                          .index = index,
                          .model = properties.name,
                          .memory_bytes = static_cast<int64_t>(properties.totalGlobalMem),
                          .processors = properties.multiProcessorCount,
                          .capability = properties.major * 10 + properties.minor,
                          .pci = fmt::format("{:08x}:{:02x}:{:02x}", properties.pciDomainID,
                                             properties.pciBusID, properties.pciDeviceID)};
    if (info.capability < kOldestCapability) {
      return {.why_none = fmt::format("cuda:{} ({}) is sm_{}, and heddle needs sm_{} or later; "
                                      "CUDA_VISIBLE_DEVICES can hide it",
                                      index, info.model, info.capability, kOldestCapability)};
    }
    found.devices.push_back(std::make_unique<Gpu>(info));
    for (int other = 0; other < index; ++other) {
      int reaches = 0;
      Check(cudaDeviceCanAccessPeer(&reaches, index, other), "reading a GPU's properties");
      if (reaches == 0) found.are_all_peers = false;
    }
  }
  return found;
}

// cudaMemcpyAsync refuses a pool's memory on another GPU unless the pool has granted access, which
// only a peer can get. This call needs no access, and goes through the host where it must.
void CopyBetweenGpus(Stream& stream, void* destination, const Device& to, const void* source,
                     const Device& from, int64_t bytes) {
  const cuda::StreamScope scope(stream);
  Check(cudaMemcpyPeerAsync(destination, to.info().index, source, from.info().index, bytes,
                            scope.native()),
        "copying between GPUs");
}

}  // namespace heddle
