#include "heddle/kernels/backend.h"

namespace heddle {
namespace {

template <typename... Operands>
void Skip(Operands... /*operands*/) {}  // NOLINT(performance-unnecessary-value-param)

}  // namespace

const Backend& BackendOf(const LogicalGpu& gpu) {
  // The process that holds a remote GPU does its work.
  static constexpr Backend kRemote{true, Skip, Skip, Skip, Skip, Skip, Skip, Skip};
  if (gpu.is_remote()) return kRemote;
  return gpu.device().kind() == DeviceKind::kCpu ? CpuBackend() : CudaBackend();
}

}  // namespace heddle
