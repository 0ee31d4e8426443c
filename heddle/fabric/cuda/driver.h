#pragma once

#include <cuda.h>

namespace heddle::fabric {

// clang-format off
#define HEDDLE_DRIVER_CALLS(X) \
  X(cuGetErrorName) X(cuDeviceGetAttribute) X(cuMemGetAllocationGranularity) X(cuMemCreate) \
  X(cuMemRelease) X(cuMemExportToShareableHandle) X(cuMemImportFromShareableHandle) \
  X(cuMemAddressReserve) X(cuMemAddressFree) X(cuMemMap) X(cuMemUnmap) X(cuMemSetAccess) \
  X(cuMemHostAlloc) X(cuMemFreeHost) X(cuMulticastGetGranularity) X(cuMulticastCreate) \
  X(cuMulticastAddDevice) X(cuMulticastBindMem) X(cuMulticastUnbind) X(cuMemPoolCreate) \
  X(cuMemPoolDestroy) X(cuMemPoolSetAttribute) X(cuMemPoolSetAccess) \
  X(cuMemPoolExportToShareableHandle) X(cuMemPoolImportFromShareableHandle) \
  X(cuMemPoolExportPointer) X(cuMemPoolImportPointer) X(cuMemAllocFromPoolAsync) \
  X(cuMemFreeAsync) X(cuStreamSynchronize) X(cuStreamWaitValue32)
// clang-format on

// The driver's calls that the runtime does not offer, as a table that a test can fill with fakes.
struct Driver {
#define HEDDLE_DECLARE(name) \
  decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  HEDDLE_DRIVER_CALLS(HEDDLE_DECLARE)
#undef HEDDLE_DECLARE

  // Throws DeviceError if there is none, or it is too old.
  static const Driver& Real();

  // Throws OutOfMemoryError or DeviceError, which names the call.
  void Check(CUresult result, const char* call) const;
};

#define HEDDLE_CU(driver, call, ...) (driver).Check((driver).call(__VA_ARGS__), #call)

}  // namespace heddle::fabric
