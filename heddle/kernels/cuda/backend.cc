#include "heddle/kernels/cuda/kernels.h"
#include "heddle/kernels/operands.h"

namespace heddle {

const Backend& CudaBackend() {
  static constexpr Backend kBackend{
      .has_tensor_cores = true,
      .transfer = cuda::RunTransfers,
      .map = cuda::Map,
      .random_normal = cuda::RandomNormal,
      .reduce = cuda::Reduce,
      .normalise = cuda::Normalise,
      .matmul =
          [](const LogicalGpu& gpu, const MatmulParams& p) {
            (Is16BitFloat(p.dtype) ? cuda::MatmulOnTensorCores : cuda::MatmulOnCudaCores)(gpu, p);
          },
      .attention =
          [](const LogicalGpu& gpu, const AttentionParams& p) {
            (Is16BitFloat(p.dtype) ? cuda::AttentionOnTensorCores : cuda::AttentionOnCudaCores)(gpu,
                                                                                                p);
          }};
  return kBackend;
}

}  // namespace heddle
