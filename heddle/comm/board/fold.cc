#include "heddle/comm/board/fold.h"

#include "heddle/core/error.h"
#include "heddle/kernels/backend.h"
#include "heddle/kernels/scalar_math.h"

namespace heddle::comm {
namespace {

static_assert(static_cast<int>(FoldOp::kMin) == static_cast<int>(ReduceOp::kMin));

// The operations that no placement has, and so no kernel.
template <typename T>
void FoldRare(FoldOp op, const std::vector<std::byte*>& terms, std::byte* result, int64_t count) {
  using Total = std::conditional_t<std::is_integral_v<T>, int64_t, Accumulator<T>>;
  for (int64_t i = 0; i < count; ++i) {
    auto total = Convert<Total>(reinterpret_cast<const T*>(terms[0])[i]);
    for (size_t from = 1; from < terms.size(); ++from) {
      const auto term = Convert<Total>(reinterpret_cast<const T*>(terms[from])[i]);
      if (op == FoldOp::kProduct || op == FoldOp::kAvg) {
        total = Apply(op == FoldOp::kAvg ? BinaryOp::kAdd : BinaryOp::kMultiply, total, term);
      } else if constexpr (std::is_integral_v<T>) {
        total = op == FoldOp::kAnd ? total & term : op == FoldOp::kOr ? total | term : total ^ term;
      }
    }
    if (op == FoldOp::kAvg) total /= static_cast<Total>(terms.size());
    reinterpret_cast<T*>(result)[i] = Convert<T>(total);
  }
}

}  // namespace

void Fold(const LogicalGpu& gpu, FoldOp op, DType dtype, std::vector<std::byte*> terms,
          std::byte* result, int64_t count) {
  if (op > FoldOp::kMin || (op == FoldOp::kAvg && !IsFloat(dtype))) {
    if (gpu.device().kind() != DeviceKind::kCpu || (op >= FoldOp::kAnd && IsFloat(dtype)))
      throw UsageError("this reduction is not defined for such elements, or not on a GPU");
    VisitDType(dtype, []<typename T>(T) { return &FoldRare<T>; })(op, terms, result, count);
    return;
  }
  const int sources = static_cast<int>(terms.size());
  const Shape step{1};
  const Transfer transfer{
      .loop = {{count}, {&step, &step}}, .first = {0, sources}, .count = {sources, 1}};
  terms.push_back(result);
  BackendOf(gpu).transfer(gpu, {dtype, static_cast<ReduceOp>(op), std::move(terms), {transfer}});
  gpu.stream().Synchronize();
}

}  // namespace heddle::comm
