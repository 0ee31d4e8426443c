#include "heddle/kernels/matmul.h"

#include <fmt/format.h>

#include "heddle/core/error.h"
#include "heddle/core/text.h"
#include "heddle/kernels/backend.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/operands.h"

namespace heddle {
namespace {

void RequireProduct(std::string_view operation, const Tensor& a, const Tensor& b) {
  RequireOneGpu(operation, {&a, &b});
  RequireOneFloatType(operation, {&a, &b});
  if (a.ndim() != 2 || b.ndim() != 2 || a.size(1) != b.size(0)) {
    throw UsageError(fmt::format("{}: cannot multiply {} by {}; they must be [m, k] and [k, n]",
                                 operation, a.Describe(), b.Describe()));
  }
}

// The type in which the back end multiplies `a`.
DType WorkingType(const Tensor& a) {
  return Is16BitFloat(a.dtype()) && !BackendOf(a.gpu()).has_tensor_cores ? DType::kF32 : a.dtype();
}

int64_t Pitch(const Tensor& rows) { return rows.size(0) > 1 ? rows.stride(0) : rows.size(1); }

// The result has the working type.
Tensor Multiply(const Tensor& a, const Tensor& b, const Tensor* b_up = nullptr,
                UnaryOp activation = UnaryOp::kIdentity) {
  const DType dtype = WorkingType(a);
  const Shape shape{a.size(0), b.size(1)};
  if (a.numel() == 0 || b.numel() == 0) return Full(a.gpu(), shape, dtype, 0);

  const bool transposed = b.stride(0) == 1 && b.stride(1) != 1;
  const auto stored = [&](const Tensor& matrix) {
    return transposed ? matrix.Transpose(0, 1) : matrix;
  };
  const Tensor left = WithUsableRows(a, dtype);
  Tensor right = WithUsableRows(stored(b), dtype);
  Tensor up = b_up != nullptr ? WithUsableRows(stored(*b_up), dtype) : right;
  if (Pitch(up) != Pitch(right)) {
    right = WithUsableRows(Contiguous(right), dtype);
    up = WithUsableRows(Contiguous(up), dtype);
  }
  Tensor c(a.gpu(), shape, dtype);
  BackendOf(a.gpu()).matmul(a.gpu(), {dtype, left.data(), right.data(), c.data(), shape[0],
                                      shape[1], a.size(1), Pitch(left), Pitch(right), shape[1],
                                      transposed, b_up ? up.data() : nullptr, activation});
  return c;
}

// All dims but the last as one.
Tensor AsRows(const Tensor& x) {
  if (x.ndim() == 2) return x;
  return Contiguous(x).Reshape({NumElements({x.shape().begin(), x.shape().end() - 1}), x.size(-1)});
}

void MultiplyEach(const Tensor& a, const Tensor& b, const Tensor& c) {
  if (c.ndim() == 2) return Copy(Multiply(a, b), c);
  for (int64_t i = 0; i < c.size(0); ++i)
    MultiplyEach(a.Select(0, i), b.Select(0, i), c.Select(0, i));
}

}  // namespace

Tensor Matmul(const Tensor& a, const Tensor& b) {
  RequireOneGpu("Matmul", {&a, &b});
  RequireOneFloatType("Matmul", {&a, &b});
  const Shape shape = ProductShape(a.shape(), b.shape());
  if (b.ndim() == 2) return Cast(Multiply(AsRows(a), b), a.dtype()).Reshape(shape);
  const auto batched = [&](const Tensor& operand) {
    Shape all(shape.begin(), shape.end() - 2);
    all.insert(all.end(), {operand.size(-2), operand.size(-1)});
    return operand.BroadcastTo(all);
  };
  Tensor c(a.gpu(), shape, a.dtype());
  if (c.numel() > 0) MultiplyEach(batched(a), batched(b), c);
  return c;
}

UnaryOp ParseActivation(std::string_view name) {
  constexpr UnaryOp kAll[] = {UnaryOp::kSilu, UnaryOp::kGelu, UnaryOp::kGeluTanh, UnaryOp::kRelu};
  return kAll[Choose(name, {"silu", "gelu", "gelu_tanh", "relu"}, "the activation")];
}

Tensor GatedProduct(const Tensor& x, const Tensor& w_gate, const Tensor& w_up, UnaryOp activation) {
  RequireProduct("GatedProduct", x, w_gate);
  RequireProduct("GatedProduct", x, w_up);
  if (w_gate.shape() != w_up.shape()) {
    throw UsageError(fmt::format("GatedProduct: w_gate is {}, but w_up is {}", w_gate.Describe(),
                                 w_up.Describe()));
  }
  const bool on_cpu = x.gpu().device().kind() == DeviceKind::kCpu;
  if (Is16BitFloat(x.dtype()) || (on_cpu && x.dtype() == DType::kF32))
    return Cast(Multiply(x, w_gate, &w_up, activation), x.dtype());
  const Tensor gate = Multiply(x, w_gate);
  MapInto(activation, gate, gate);
  MapInto(BinaryOp::kMultiply, gate, Multiply(x, w_up), gate);
  return Cast(gate, x.dtype());
}

Tensor GatedMlp(const Tensor& x, const Tensor& w_gate, const Tensor& w_up, const Tensor& w_down,
                UnaryOp activation) {
  RequireMlpShapes(x.shape(), w_gate.shape(), w_up.shape(), w_down.shape());
  Shape shape = x.shape();
  shape.back() = w_down.size(1);
  return Matmul(GatedProduct(AsRows(x), w_gate, w_up, activation), w_down).Reshape(shape);
}

}  // namespace heddle
