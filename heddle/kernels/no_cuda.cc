#include "heddle/core/error.h"
#include "heddle/kernels/backend.h"

namespace heddle {

const Backend& CudaBackend() { throw DeviceError(WhyNoCuda()); }

}  // namespace heddle
