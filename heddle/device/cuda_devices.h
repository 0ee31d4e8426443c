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

// These are defined in cuda/, or in no_cuda.cc.

CudaDevices FindCudaDevices();

// Enqueues a copy between two GPUs of this process, peers or not. `stream` is on one of them.
void CopyBetweenGpus(Stream& stream, void* destination, const Device& to, const void* source,
                     const Device& from, int64_t bytes);

}  // namespace heddle
