#include "heddle/kernels/operands.h"

#include <fmt/format.h>

#include <cmath>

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
  if (IsFloat8(first)) RequireArithmeticType(operation, first);
  for (const Tensor* tensor : tensors) {
    if (tensor->dtype() == first && IsFloat(first)) continue;
    throw UsageError(fmt::format("{}: the operands must share one float type, but are {} and {}",
                                 operation, Name(first), Name(tensor->dtype())));
  }
}

void RequireArithmeticType(std::string_view operation, DType dtype) {
  if (!IsStorageType(dtype)) return;
  throw UsageError(fmt::format("{}: {} is only for storage. Cast to {} first.", operation,
                               Name(dtype), Name(ArithmeticType(dtype))));
}

void RequireReducible(std::string_view operation, ReduceOp op, DType dtype) {
  if (op == ReduceOp::kAvg && !IsFloat(dtype)) {
    throw UsageError(
        fmt::format("{}: an average of {} would be truncated. Cast to a float type first.",
                    operation, Name(dtype)));
  }
}

void RequireNormShapes(const Shape& x, const Shape& weight) {
  if (!x.empty() && weight == Shape{x.back()}) return;
  throw UsageError(
      fmt::format("RmsNorm: x is {} and the weight {}, but they must be [..., n] and [n]",
                  FormatShape(x), FormatShape(weight)));
}

void RequireAttentionShapes(const Shape& q, const Shape& k, const Shape& v) {
  const auto refusal = [&](std::string_view rule) {
    return UsageError(fmt::format("Attention: q is {}, k is {} and v is {}, but {}", FormatShape(q),
                                  FormatShape(k), FormatShape(v), rule));
  };
  if (q.size() != 4 || k.size() != 4) throw refusal("each must be [batch, seq, heads, dim]");
  if (k != v) throw refusal("k and v must have one shape");
  if (q[0] != k[0] || q[3] != k[3]) throw refusal("batch and dim must agree");
  if (q[2] > 0 && (k[2] == 0 || q[2] % k[2] != 0))
    throw refusal("heads must be a multiple of the KV heads");
}

void RequireMlpShapes(const Shape& x, const Shape& gate, const Shape& up, const Shape& down) {
  if (!x.empty() && gate.size() == 2 && down.size() == 2 && gate == up && x.back() == gate[0] &&
      gate[1] == down[0])
    return;
  throw UsageError(
      fmt::format("GatedMlp: x, w_gate, w_up and w_down are {}, {}, {} and {}, but must be [..., "
                  "hidden], [hidden, inter] twice and [inter, out]",
                  FormatShape(x), FormatShape(gate), FormatShape(up), FormatShape(down)));
}

Shape ProductShape(const Shape& a, const Shape& b) {
  if (a.size() < 2 || b.size() < 2 || a.back() != b.end()[-2]) {
    throw UsageError(
        fmt::format("Matmul: cannot multiply {} by {}; they must be [..., m, k] and [..., k, n]",
                    FormatShape(a), FormatShape(b)));
  }
  Shape shape = BroadcastShapes({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
  shape.insert(shape.end(), {a.end()[-2], b.back()});
  return shape;
}

double IdentityOf(ReduceOp op, DType dtype) {
  // Integers saturate, but as a bool minus infinity would be true.
  if (op == ReduceOp::kMax && dtype != DType::kBool) return -HUGE_VAL;
  return op == ReduceOp::kMin ? HUGE_VAL : 0;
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
