#include "heddle/kernels/elementwise.h"

#include <cmath>

#include "heddle/core/error.h"
#include "heddle/kernels/backend.h"
#include "heddle/kernels/operands.h"

namespace heddle {
namespace {

// PyTorch's rule: floats beat integers, which beat bool; within a kind the wider wins.
DType Promote(DType a, DType b) {
  if (a == b || b == DType::kBool) return a;
  if (a == DType::kBool) return b;
  if (IsStorageType(a) || IsStorageType(b)) return Promote(ArithmeticType(a), ArithmeticType(b));
  if (IsFloat(a) != IsFloat(b)) return IsFloat(a) ? a : b;
  if (SizeOf(a) != SizeOf(b)) return SizeOf(a) > SizeOf(b) ? a : b;
  return IsFloat(a) ? DType::kF32 : DType::kI16;
}

DType AsFloat(DType dtype) { return IsFloat(dtype) ? dtype : DType::kF32; }

DType ResultType(UnaryOp op, DType x) {
  const bool exact = op == UnaryOp::kIdentity || op == UnaryOp::kAbs || op == UnaryOp::kSquare ||
                     op == UnaryOp::kRelu;
  return exact ? x : AsFloat(x);
}

DType ResultType(BinaryOp op, DType a, DType b) {
  return op == BinaryOp::kDivide ? AsFloat(Promote(a, b)) : Promote(a, b);
}

DType ComputeType(DType result, DType out) {
  // As an i64, the upper half of u64 would be negative.
  if (result == DType::kU64 && IsFloat(out)) return DType::kF64;
  if (!IsFloat(result)) return DType::kI64;
  return result == DType::kF64 || out == DType::kF64 ? DType::kF64 : DType::kF32;
}

// Integers are computed as i64, which gives u64 the right bits, but the wrong order.
void RequireNoOrderOfU64(const MapParams& p) {
  const bool compares = p.is_binary ? p.binary == BinaryOp::kMax || p.binary == BinaryOp::kMin
                                    : p.unary == UnaryOp::kAbs || p.unary == UnaryOp::kRelu;
  if (compares && p.compute == DType::kI64 &&
      (p.a.dtype == DType::kU64 || p.b.dtype == DType::kU64))
    throw UsageError("Map: max, min, abs and relu do not take u64. Cast to i64 or f64 first.");
}

// A null operand stands for `params.scalar`.
void Run(MapParams params, const Tensor* a, const Tensor* b, const Tensor& out) {
  const auto strides_of = [&](const Tensor* operand, MapParams::Operand& slot) {
    if (operand == nullptr) return Shape(out.ndim());
    RequireOneGpu("Map", {operand, &out});
    slot = {operand->data(), operand->dtype()};
    return operand->BroadcastTo(out.shape()).strides();
  };
  const Shape a_strides = strides_of(a, params.a);
  const Shape b_strides = strides_of(b, params.b);
  RequireNoOrderOfU64(params);
  if (out.numel() == 0) return;
  params.out = {out.data(), out.dtype()};
  params.loop = {out.shape(), {&out.strides(), &a_strides, &b_strides}};
  BackendOf(out.gpu()).map(out.gpu(), params);
}

}  // namespace

void MapInto(UnaryOp op, const Tensor& x, const Tensor& out) {
  Run({.compute = ComputeType(ResultType(op, x.dtype()), out.dtype()), .unary = op}, &x, nullptr,
      out);
}

void MapInto(BinaryOp op, const Tensor& a, const Tensor& b, const Tensor& out) {
  const DType compute = ComputeType(ResultType(op, a.dtype(), b.dtype()), out.dtype());
  Run({.compute = compute, .is_binary = true, .binary = op}, &a, &b, out);
}

Tensor Map(UnaryOp op, const Tensor& x) {
  Tensor out(x.gpu(), x.shape(), ResultType(op, x.dtype()));
  MapInto(op, x, out);
  return out;
}

Tensor Map(BinaryOp op, const Tensor& a, const Tensor& b) {
  Tensor out(a.gpu(), BroadcastShapes(a.shape(), b.shape()), ResultType(op, a.dtype(), b.dtype()));
  MapInto(op, a, b, out);
  return out;
}

Tensor Map(BinaryOp op, const Tensor& a, double b) {
  const bool whole = std::isfinite(b) && b == std::floor(b);
  const DType own = a.dtype() == DType::kBool ? DType::kI64 : a.dtype();
  Tensor out(a.gpu(), a.shape(), ResultType(op, own, whole ? own : AsFloat(own)));
  const DType compute = ComputeType(out.dtype(), out.dtype());
  Run({.scalar = b, .compute = compute, .is_binary = true, .binary = op}, &a, nullptr, out);
  return out;
}

void Fill(const Tensor& out, double value) {
  Run({.scalar = value, .compute = DType::kF64}, nullptr, nullptr, out);
}

Tensor Full(const LogicalGpu& gpu, const Shape& shape, DType dtype, double value) {
  Tensor out(gpu, shape, dtype);
  Fill(out, value);
  return out;
}

Tensor RandomNormal(const LogicalGpu& gpu, const Shape& shape, DType dtype, uint64_t seed) {
  Tensor out(gpu, shape, dtype);
  if (out.numel() > 0) BackendOf(gpu).random_normal(gpu, out.data(), dtype, out.numel(), seed);
  return out;
}

}  // namespace heddle
