#pragma once

#include <memory>
#include <string>
#include <vector>

#include "heddle/device/device.h"

namespace heddle {

struct CudaDevices {
  std::vector<std::unique_ptr<Device>> devices;
  std::string why_none;
  bool are_all_peers = true;
};

// Defined in cuda/, or in no_cuda.cc.
CudaDevices FindCudaDevices();

}  // namespace heddle
