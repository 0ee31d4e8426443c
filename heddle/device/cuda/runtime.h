#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "heddle/device/stream.h"

namespace heddle::cuda {

// Throws DeviceError, or OutOfMemoryError, unless `status` is success.
void Check(cudaError_t status, const char* what);

// Enqueues a copy of `bytes` to the device. Unlike a copy from pageable memory, it never waits
// for the stream, and the source may go at once.
void Upload(Stream& stream, void* destination, const void* source, int64_t bytes);

}  // namespace heddle::cuda
