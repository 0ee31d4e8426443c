// Public.
#pragma once

#include "heddle/tensor/tensor.h"

namespace heddle {

// Both take any float type, compute 16-bit floats in fp32, and only enqueue.

// exp(x) / sum(exp(x)) along `dim`.
[[nodiscard]] Tensor Softmax(const Tensor& x, int dim = -1);

// x / sqrt(mean(x^2) + epsilon) * weight along the last dim, whose size is that of `weight`.
[[nodiscard]] Tensor RmsNorm(const Tensor& x, const Tensor& weight, double epsilon = 1e-6);

}  // namespace heddle
