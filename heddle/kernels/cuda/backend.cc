#include <algorithm>
#include <cstdlib>

#include "heddle/device/cuda/device_scope.h"
#include "heddle/kernels/cuda/kernels.h"
#include "heddle/kernels/operands.h"

namespace heddle {
namespace cuda {
namespace {

// Below this many products cuBLASLt gains less than it takes to load.
constexpr double kWorthCublas = 1e9;

// Code for sm_90a runs on nothing newer.
bool IsHopper(const LogicalGpu& gpu) {
  const char* portable = std::getenv("HEDDLE_PORTABLE_KERNELS");
  return gpu.device().info().capability == 90 && (portable == nullptr || *portable == 0);
}

void Matmul(const LogicalGpu& gpu, const MatmulParams& p) {
  if (!Is16BitFloat(p.dtype)) return MatmulOnCudaCores(gpu, p);
  const StreamScope scope(gpu.stream());  // For MapSlabs.
  const bool on_hopper =
      IsHopper(gpu) && std::max({p.m, p.n, p.k}) < 1 << 24 && p.m * p.n < int64_t{1} << 40;
  const bool is_gated = p.b_up != nullptr;
  if (on_hopper && p.m <= kMostStreamedRows) return StreamedProductOnHopper(gpu, p);
  if (p.n % 8 != 0) return MatmulOnTensorCores(gpu, p);
  const bool is_large = static_cast<double>(p.m * p.n) * static_cast<double>(p.k) >= kWorthCublas;
  if (!is_gated && is_large && MatmulByCublas(gpu, p)) return;
  (on_hopper ? TiledProductOnHopper : MatmulOnTensorCores)(gpu, p);
}

void Attention(const LogicalGpu& gpu, const AttentionParams& p) {
  if (!Is16BitFloat(p.dtype)) return AttentionOnCudaCores(gpu, p);
  const StreamScope scope(gpu.stream());  // For MapSlabs.
  if (!IsHopper(gpu) || !AttentionOnHopper(gpu, p)) AttentionOnTensorCores(gpu, p);
}

}  // namespace
}  // namespace cuda

const Backend& CudaBackend() {
  static constexpr Backend kBackend{.has_tensor_cores = true,
                                    .transfer = cuda::RunTransfers,
                                    .map = cuda::Map,
                                    .random_normal = cuda::RandomNormal,
                                    .reduce = cuda::Reduce,
                                    .normalise = cuda::Normalise,
                                    .matmul = cuda::Matmul,
                                    .attention = cuda::Attention};
  return kBackend;
}

}  // namespace heddle
