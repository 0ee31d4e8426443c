#include "heddle/core/build_info.h"
#include "heddle/core/error.h"
#include "heddle/device/cuda_devices.h"

namespace heddle {

CudaDevices FindCudaDevices() {
  return {.why_none = "this build has no CUDA, because " + std::string(GetBuildInfo().cuda)};
}

void CopyBetweenGpus(Stream& /*stream*/, void* /*destination*/, const Device& /*to*/,
                     const void* /*source*/, const Device& /*from*/, int64_t /*bytes*/) {
  throw DeviceError("this build has no CUDA");
}

}  // namespace heddle
