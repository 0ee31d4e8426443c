// Public.
#pragma once

#include "heddle/tensor/tensor.h"

namespace heddle {

enum class UnaryOp : uint8_t {
  kIdentity,
  kAbs,
  kSquare,
  kSqrt,
  kExp,
  kLog,
  kSigmoid,
  kRelu,
  kSilu,
  kGelu,      // With erf.
  kGeluTanh,  // The approximation.
};

enum class BinaryOp : uint8_t { kAdd, kSubtract, kMultiply, kDivide, kMax, kMin };

// Operands share a logical GPU and broadcast as in NumPy. The calls only enqueue, and results are
// new contiguous tensors. 16-bit floats are computed in fp32. A result has the wider operand's
// type; it is f32 where integers would not do, as for a quotient.
[[nodiscard]] Tensor Map(UnaryOp op, const Tensor& x);
[[nodiscard]] Tensor Map(BinaryOp op, const Tensor& a, const Tensor& b);
[[nodiscard]] Tensor Map(BinaryOp op, const Tensor& a, double b);

// The same into `out`, whose type and strides may be any, and which may be an operand.
void MapInto(UnaryOp op, const Tensor& x, const Tensor& out);
void MapInto(BinaryOp op, const Tensor& a, const Tensor& b, const Tensor& out);

void Fill(const Tensor& out, double value);
[[nodiscard]] Tensor Full(const LogicalGpu& gpu, const Shape& shape, DType dtype, double value);

// Draws from N(0, 1). A seed gives the same values on every device, to the last bit or two of f64.
[[nodiscard]] Tensor RandomNormal(const LogicalGpu& gpu, const Shape& shape, DType dtype,
                                  uint64_t seed);

inline Tensor operator+(const Tensor& a, const Tensor& b) { return Map(BinaryOp::kAdd, a, b); }
inline Tensor operator-(const Tensor& a, const Tensor& b) { return Map(BinaryOp::kSubtract, a, b); }
inline Tensor operator*(const Tensor& a, const Tensor& b) { return Map(BinaryOp::kMultiply, a, b); }
inline Tensor operator/(const Tensor& a, const Tensor& b) { return Map(BinaryOp::kDivide, a, b); }
inline Tensor operator+(const Tensor& a, double b) { return Map(BinaryOp::kAdd, a, b); }
inline Tensor operator*(const Tensor& a, double b) { return Map(BinaryOp::kMultiply, a, b); }

}  // namespace heddle
