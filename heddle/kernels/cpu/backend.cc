#include "heddle/kernels/cpu/kernels.h"
#include "heddle/kernels/reference/reference.h"

namespace heddle {

const Backend& CpuBackend() {
  static constexpr Backend kBackend{
      .has_tensor_cores = false,
      .transfer =
          [](const LogicalGpu& gpu, TransferPlan plan) {
            gpu.stream().EnqueueHost([owned = std::move(plan)] { cpu::RunTransfers(owned); });
          },
      .map = [](const LogicalGpu& gpu,
                const MapParams& p) { gpu.stream().EnqueueHost([p] { cpu::Map(p); }); },
      .random_normal =
          [](const LogicalGpu& gpu, void* out, DType dtype, int64_t count, uint64_t seed) {
            gpu.stream().EnqueueHost([=] { cpu::RandomNormal(out, dtype, count, seed); });
          },
      .reduce = [](const LogicalGpu& gpu,
                   const ReduceParams& p) { gpu.stream().EnqueueHost([p] { cpu::Reduce(p); }); },
      .normalise =
          [](const LogicalGpu& gpu, const NormaliseParams& p) {
            gpu.stream().EnqueueHost([p] { cpu::Normalise(p); });
          },
      .matmul =
          [](const LogicalGpu& gpu, const MatmulParams& p) {
            const auto kernel = p.dtype == DType::kF64 ? reference::Matmul : cpu::Matmul;
            gpu.stream().EnqueueHost([=] { kernel(p); });
          },
      .attention =
          [](const LogicalGpu& gpu, const AttentionParams& p) {
            const auto kernel = p.dtype == DType::kF64 ? reference::Attention : cpu::Attention;
            gpu.stream().EnqueueHost([=] { kernel(p); });
          }};
  return kBackend;
}

}  // namespace heddle
