// This uses the driver's contexts, since the runtime cannot put a thread back as it was:
// cudaGetDevice gives 0 for a thread that has no context, and cudaSetDevice(0) then creates one,
// which takes memory on a GPU that may be another process's.

#include "heddle/device/cuda/device_scope.h"

#include "heddle/core/shared_library.h"
#include "heddle/device/cuda/runtime.h"

namespace heddle::cuda {
namespace {

struct ContextCalls {
  SharedLibrary library{"libcuda.so.1"};
  decltype(&cuDeviceGet) get_device = library.Require<decltype(cuDeviceGet)>("cuDeviceGet");
  decltype(&cuDevicePrimaryCtxRetain) retain =
      library.Require<decltype(cuDevicePrimaryCtxRetain)>("cuDevicePrimaryCtxRetain");
  decltype(&cuCtxGetCurrent) get = library.Require<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  decltype(&cuCtxSetCurrent) set = library.Require<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
};

// Only the first call can throw, and PrimaryContext's constructor makes it.
const ContextCalls& Driver() {
  static const ContextCalls kCalls;
  return kCalls;
}

CUcontext CurrentContext() {
  CUcontext context = nullptr;
  Driver().get(&context);
  return context;
}

void SwitchTo(CUcontext context) {
  if (CurrentContext() != context) Driver().set(context);
}

}  // namespace

PrimaryContext::PrimaryContext(int index) : index_(index) {
  CUdevice device = 0;
  CUresult result = Driver().get_device(&device, index);
  if (result == CUDA_SUCCESS) result = Driver().retain(&handle_, device);
  // The driver and the runtime number their errors alike.
  Check(static_cast<cudaError_t>(result), "opening the GPU");
}

void PrimaryContext::MakeCurrent() const noexcept { SwitchTo(handle_); }

DeviceScope::DeviceScope(const PrimaryContext& context) noexcept : previous_(CurrentContext()) {
  if (previous_ != context.handle()) Driver().set(context.handle());
  // A thread with no context is on GPU 0 already. It keeps that context, as it would after any call
  // of the runtime, and its later scopes have nothing to switch.
  if (previous_ == nullptr && context.index() == 0) previous_ = context.handle();
}

DeviceScope::~DeviceScope() { SwitchTo(previous_); }

}  // namespace heddle::cuda
