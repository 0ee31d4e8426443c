#include "heddle/core/error.h"
#include "heddle/fabric/hardware.h"

namespace heddle::fabric {

std::unique_ptr<Hardware> NewCudaHardware(const Options& /*options*/,
                                          const std::vector<Device*>& /*devices*/) {
  throw DeviceError("measuring GPUs takes a build with CUDA 12.4 or later");
}

}  // namespace heddle::fabric
