#pragma once

// CUDA applies most calls to the calling thread's current device, which belongs to the host
// program. So heddle selects a GPU only for the length of a scope.

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "heddle/device/stream.h"

namespace heddle::cuda {

// A GPU's primary context, which is the one that the CUDA runtime uses.
class PrimaryContext {
 public:
  // Creates it unless the process has it already, and never releases it. Throws DeviceError.
  explicit PrimaryContext(int index);

  int index() const { return index_; }
  CUcontext handle() const { return handle_; }

  // Selects the GPU on this thread, and leaves it selected.
  void MakeCurrent() const noexcept;

 private:
  int index_;
  CUcontext handle_ = nullptr;
};

// Selects a GPU, and at its end gives the thread back the context that it had. It does not throw,
// so destructors can use it: if the driver has failed, the calls within the scope report that.
class DeviceScope {
 public:
  explicit DeviceScope(const PrimaryContext& context) noexcept;
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  CUcontext previous_;
};

// A DeviceScope for the GPU of a stream, which must be a local GPU's.
class StreamScope {
 public:
  explicit StreamScope(Stream& stream);

  // Use it only within the scope, since stream 0 means the current device's default stream.
  cudaStream_t native() const { return native_; }

 private:
  DeviceScope device_;
  cudaStream_t native_;
};

}  // namespace heddle::cuda
