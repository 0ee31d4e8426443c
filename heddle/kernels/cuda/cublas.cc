// Large plain products through cuBLASLt, which is opened on first use.

#include <fmt/format.h>

#include "heddle/core/error.h"
#include "heddle/core/shared_library.h"
#include "heddle/device/cuda/device_scope.h"
#include "heddle/kernels/cuda/kernels.h"
#include "heddle/kernels/cuda/workspace.h"
#include "heddle/kernels/libraries.h"

#if __has_include(<cublasLt.h>)
#include <cublasLt.h>

#include <map>
#include <mutex>

namespace heddle::cuda {
namespace {

constexpr size_t kWorkspaceBytes = 32 << 20;
constexpr size_t kMostPlans = 4096;

const std::optional<SharedLibrary>& Library() {
  static const auto kLibrary = []() -> std::optional<SharedLibrary> {
    try {
      return SharedLibrary(fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR));
    } catch (const UsageError&) {
      return std::nullopt;
    }
  }();
  return kLibrary;
}

#define HEDDLE_CUBLAS(name, ...)                                              \
  [&] {                                                                       \
    static auto* const kFunction = Library()->Require<decltype(name)>(#name); \
    return kFunction(__VA_ARGS__) == CUBLAS_STATUS_SUCCESS;                   \
  }()

// cuBLAS is column-major, so it is asked for the transpose of c: that of b times that of a.
struct Plan {
  cublasLtMatmulDescOpaque_t product;
  cublasLtMatrixLayoutOpaque_t b, a, c;
  cublasLtMatmulHeuristicResult_t choice;
};

std::optional<Plan> MakePlan(cublasLtHandle_t handle, const MatmulParams& p) {
  const cudaDataType type = p.dtype == DType::kF16 ? CUDA_R_16F : CUDA_R_16BF;
  const cublasOperation_t of_b = p.b_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
  // Parts of a split sum must stay in fp32, and be added in a fixed order.
  const uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
  const uint32_t alignment = 16;
  Plan plan{};
  cublasLtMatmulPreferenceOpaque_t wishes;
  const auto layout = [&](cublasLtMatrixLayoutOpaque_t& of, int64_t rows, int64_t columns,
                          int64_t pitch) {
    return HEDDLE_CUBLAS(cublasLtMatrixLayoutInit_internal, &of, sizeof(of), type, rows, columns,
                         pitch);
  };
  const auto wish = [&](cublasLtMatmulPreferenceAttributes_t what, const auto& value) {
    return HEDDLE_CUBLAS(cublasLtMatmulPreferenceSetAttribute, &wishes, what, &value,
                         sizeof(value));
  };
  int found = 0;
  const bool is_made =
      HEDDLE_CUBLAS(cublasLtMatmulDescInit_internal, &plan.product, sizeof(plan.product),
                    CUBLAS_COMPUTE_32F, CUDA_R_32F) &&
      HEDDLE_CUBLAS(cublasLtMatmulDescSetAttribute, &plan.product, CUBLASLT_MATMUL_DESC_TRANSA,
                    &of_b, sizeof(of_b)) &&
      layout(plan.b, p.b_transposed ? p.k : p.n, p.b_transposed ? p.n : p.k, p.b_pitch) &&
      layout(plan.a, p.k, p.m, p.a_pitch) && layout(plan.c, p.n, p.m, p.c_pitch) &&
      HEDDLE_CUBLAS(cublasLtMatmulPreferenceInit_internal, &wishes, sizeof(wishes)) &&
      wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes) &&
      wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, reductions) &&
      wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment) &&
      wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment) &&
      HEDDLE_CUBLAS(cublasLtMatmulAlgoGetHeuristic, handle, &plan.product, &plan.b, &plan.a,
                    &plan.c, &plan.c, &wishes, 1, &plan.choice, &found);
  return is_made && found > 0 ? std::optional(plan) : std::nullopt;
}

}  // namespace

bool MatmulByCublas(const LogicalGpu& gpu, const MatmulParams& p) {
  if (!Library()) return false;
  static std::mutex mutex;
  static auto& handles = *new std::map<int, cublasLtHandle_t>;
  static auto& plans = *new std::map<Shape, std::optional<Plan>>;
  const StreamScope scope(gpu.stream());
  const int index = gpu.device().info().index;
  const std::lock_guard lock(mutex);
  cublasLtHandle_t& handle = handles[index];
  if (handle == nullptr && !HEDDLE_CUBLAS(cublasLtCreate, &handle))
    throw DeviceError("cuBLASLt cannot start");
  const Shape key{index,     static_cast<int>(p.dtype), p.m, p.n, p.k, p.a_pitch, p.b_pitch,
                  p.c_pitch, p.b_transposed ? 1 : 0};
  if (plans.size() >= kMostPlans) plans.clear();
  if (!plans.contains(key)) plans[key] = MakePlan(handle, p);
  std::optional<Plan>& plan = plans[key];
  if (!plan) return false;
  const size_t bytes = plan->choice.workspaceSize;
  const auto workspace = bytes > 0 ? Workspace(gpu, static_cast<int64_t>(bytes)) : nullptr;
  const float one = 1;
  const float zero = 0;
  if (!HEDDLE_CUBLAS(cublasLtMatmul, handle, &plan->product, &one, p.b, &plan->b, p.a, &plan->a,
                     &zero, p.c, &plan->c, p.c, &plan->c, &plan->choice.algo, workspace.get(),
                     bytes, scope.native())) {
    throw DeviceError("cuBLASLt failed to multiply");
  }
  return true;
}

}  // namespace heddle::cuda

std::string heddle::DescribeCublas() {
  if (!cuda::Library())
    throw DeviceError(
        fmt::format("libcublasLt.so.{} was not found; large products use heddle's own kernels",
                    CUBLAS_VER_MAJOR));
  return fmt::format(
      "version {}", cuda::Library()->Require<decltype(cublasLtGetVersion)>("cublasLtGetVersion")());
}
#else
std::string heddle::DescribeCublas() { throw DeviceError("this was built without cublasLt.h"); }
bool heddle::cuda::MatmulByCublas(const LogicalGpu& /*gpu*/, const MatmulParams& /*p*/) {
  return false;
}
#endif
