#include "heddle/core/error.h"
#include "heddle/kernels/backend.h"
#include "heddle/kernels/libraries.h"

namespace heddle {

const Backend& CudaBackend() { throw DeviceError(WhyNoCuda()); }

std::string DescribeCublas() { throw DeviceError(WhyNoCuda()); }

}  // namespace heddle
