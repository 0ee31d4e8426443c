#pragma once

// Checks and conversions that the kernels' front ends share.

#include <initializer_list>
#include <string_view>

#include "heddle/kernels/reduce_op.h"
#include "heddle/tensor/tensor.h"

namespace heddle {

// Each throws a UsageError that begins with `operation`.
void RequireOneGpu(std::string_view operation, std::initializer_list<const Tensor*> tensors);
void RequireOneFloatType(std::string_view operation, std::initializer_list<const Tensor*> tensors);
void RequireArithmeticType(std::string_view operation, DType dtype);
void RequireReducible(std::string_view operation, ReduceOp op, DType dtype);

// What the calls on tensors and on DTensors both ask of their operands' shapes.
void RequireNormShapes(const Shape& x, const Shape& weight);
void RequireAttentionShapes(const Shape& q, const Shape& k, const Shape& v);
void RequireMlpShapes(const Shape& x, const Shape& gate, const Shape& up, const Shape& down);
Shape ProductShape(const Shape& a, const Shape& b);

// The value that a reduction by `op` does not notice.
double IdentityOf(ReduceOp op, DType dtype);

inline bool Is16BitFloat(DType dtype) { return dtype == DType::kF16 || dtype == DType::kBF16; }

// Whether the last dim is contiguous, rows do not overlap, and for 16-bit floats each row is a
// whole number of aligned 16-byte chunks, which is how tensor-core kernels read.
bool HasUsableRows(const Tensor& tensor);

// An unset tensor whose rows are usable, or else padded to such chunks.
Tensor NewWithUsableRows(const LogicalGpu& gpu, const Shape& shape, DType dtype);

// `tensor` itself if it has `dtype` and usable rows, otherwise such a copy.
Tensor WithUsableRows(const Tensor& tensor, DType dtype);

}  // namespace heddle
