#include "heddle/core/build_info.h"
#include "heddle/device/cuda_devices.h"

namespace heddle {

CudaDevices FindCudaDevices() {
  return {.why_none = "this build has no CUDA, because " + std::string(GetBuildInfo().cuda)};
}

}  // namespace heddle
