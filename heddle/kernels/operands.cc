#include "heddle/kernels/operands.h"

#include <fmt/core.h>

#include "heddle/core/error.h"
#include "heddle/core/sizes.h"
#include "heddle/kernels/copy.h"

namespace heddle {
namespace {

int64_t RowAlignment(DType dtype) { return Is16BitFloat(dtype) ? 8 : 1; }

}  // namespace

void RequireOneGpu(std::string_view operation, std::initializer_list<const Tensor*> tensors) {
  const LogicalGpu& first = (*tensors.begin())->gpu();
  for (const Tensor* tensor : tensors) {
    if (tensor->gpu() == first) continue;
    throw UsageError(
        fmt::format("{}: the operands are on different logical GPUs ({} and {}). Move one with To.",
                    operation, first.name(), tensor->gpu().name()));
  }
}

void RequireOneFloatType(std::string_view operation, std::initializer_list<const Tensor*> tensors) {
  const DType first = (*tensors.begin())->dtype();
  for (const Tensor* tensor : tensors) {
    if (tensor->dtype() == first && IsFloat(first)) continue;
    throw UsageError(fmt::format("{}: the operands must share one float type, but are {} and {}",
                                 operation, Name(first), Name(tensor->dtype())));
  }
}

void RequireReducible(std::string_view operation, ReduceOp op, DType dtype) {
  if (op == ReduceOp::kAvg && !IsFloat(dtype)) {
    throw UsageError(
        fmt::format("{}: an average of {} would be truncated. Cast to a float type first.",
                    operation, Name(dtype)));
  }
}

bool HasUsableRows(const Tensor& tensor) {
  const int64_t alignment = RowAlignment(tensor.dtype());
  if ((tensor.size(-1) > 1 && tensor.stride(-1) != 1) || tensor.size(-1) % alignment != 0) {
    return false;
  }
  for (int dim = 0; dim + 1 < tensor.ndim(); ++dim) {
    if (tensor.size(dim) == 1) continue;
    if (tensor.stride(dim) < tensor.size(-1) || tensor.stride(dim) % alignment != 0) return false;
  }
  return reinterpret_cast<intptr_t>(tensor.data()) % (alignment * SizeOf(tensor.dtype())) == 0;
}

Tensor NewWithUsableRows(const LogicalGpu& gpu, const Shape& shape, DType dtype) {
  Shape padded = shape;
  padded.back() = RoundUp(shape.back(), RowAlignment(dtype));
  return Tensor(gpu, padded, dtype).Slice(-1, 0, shape.back());
}

Tensor WithUsableRows(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype && HasUsableRows(tensor)) return tensor;
  Tensor copy = NewWithUsableRows(tensor.gpu(), tensor.shape(), dtype);
  Copy(tensor, copy);
  return copy;
}

}  // namespace heddle
