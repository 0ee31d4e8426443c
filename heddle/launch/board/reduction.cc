#include "heddle/launch/board/reduction.h"

#include "heddle/core/error.h"
#include "heddle/kernels/backend.h"
#include "heddle/kernels/scalar_math.h"

namespace heddle::launch {
namespace {

static_assert(static_cast<int>(Reduction::kMin) == static_cast<int>(ReduceOp::kMin));

// The kernels have only the reductions that a DTensor's placement can name.
bool HasKernel(Reduction reduction, DType dtype) {
  return reduction <= Reduction::kMin && (reduction != Reduction::kAvg || IsFloat(dtype));
}

bool IsBitwise(Reduction reduction) { return reduction >= Reduction::kAnd; }

template <typename Total>
Total Combine(Reduction reduction, Total total, Total term) {
  if constexpr (std::is_integral_v<Total>) {
    if (reduction == Reduction::kAnd) return total & term;
    if (reduction == Reduction::kOr) return total | term;
    if (reduction == Reduction::kXor) return total ^ term;
  }
  return Apply(reduction == Reduction::kAvg ? BinaryOp::kAdd : BinaryOp::kMultiply, total, term);
}

template <typename T>
void ReduceWithoutKernel(Reduction reduction, const std::vector<std::byte*>& terms,
                         std::byte* result, int64_t count) {
  using Total = std::conditional_t<std::is_integral_v<T>, int64_t, Accumulator<T>>;
  for (int64_t i = 0; i < count; ++i) {
    auto total = Convert<Total>(reinterpret_cast<const T*>(terms[0])[i]);
    for (size_t from = 1; from < terms.size(); ++from)
      total = Combine(reduction, total, Convert<Total>(reinterpret_cast<const T*>(terms[from])[i]));
    if (reduction == Reduction::kAvg) total /= static_cast<Total>(terms.size());
    reinterpret_cast<T*>(result)[i] = Convert<T>(total);
  }
}

}  // namespace

void ReduceBuffers(const LogicalGpu& gpu, Reduction reduction, DType dtype,
                   std::vector<std::byte*> terms, std::byte* result, int64_t count) {
  if (!HasKernel(reduction, dtype)) {
    if (gpu.device().kind() != DeviceKind::kCpu || (IsBitwise(reduction) && IsFloat(dtype)))
      throw UsageError("this reduction is not defined for such elements, or not on a GPU");
    const auto reduce = VisitDType(dtype, []<typename T>(T) { return &ReduceWithoutKernel<T>; });
    reduce(reduction, terms, result, count);
    return;
  }
  const int sources = static_cast<int>(terms.size());
  const Shape step{1};
  const Transfer transfer{
      .loop = {{count}, {&step, &step}}, .first = {0, sources}, .count = {sources, 1}};
  terms.push_back(result);
  BackendOf(gpu).transfer(gpu,
                          {dtype, static_cast<ReduceOp>(reduction), std::move(terms), {transfer}});
  gpu.stream().Synchronize();
}

}  // namespace heddle::launch
