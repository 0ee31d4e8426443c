// Public.
#pragma once

#include "heddle/kernels/reduce_op.h"
#include "heddle/tensor/tensor.h"

namespace heddle {

// Reduces along `dim`, which stays with size 1. The order of terms is fixed, and 16-bit floats are
// summed in fp32. Only a sum may have no terms. Only enqueues.
[[nodiscard]] Tensor Reduce(ReduceOp op, const Tensor& x, int dim);

// Reduces every element to a scalar.
[[nodiscard]] Tensor Reduce(ReduceOp op, const Tensor& x);

}  // namespace heddle
