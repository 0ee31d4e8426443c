// Public.
#pragma once

#include "heddle/kernels/elementwise.h"
#include "heddle/tensor/tensor.h"

namespace heddle {

// [..., m, k] x [..., k, n], of one float type on one logical GPU; leading dims broadcast, and a
// batch in `b` costs a launch for each matrix. `b` is read in place when either of its last dims is
// contiguous. 16-bit products are summed in fp32, on tensor cores where there are any; f32
// never drops to tf32; f64 uses no BLAS, because it is the reference. Only enqueues.
[[nodiscard]] Tensor Matmul(const Tensor& a, const Tensor& b);

// "silu", "gelu", "gelu_tanh" or "relu". Throws UsageError.
UnaryOp ParseActivation(std::string_view name);

// activation(x w_gate) * (x w_up), with one rounding to the type of `x`.
[[nodiscard]] Tensor GatedProduct(const Tensor& x, const Tensor& w_gate, const Tensor& w_up,
                                  UnaryOp activation = UnaryOp::kSilu);

// (activation(x w_gate) * (x w_up)) w_down. x is [..., hidden], and weights are [in, out].
// In f64 this is the reference.
[[nodiscard]] Tensor GatedMlp(const Tensor& x, const Tensor& w_gate, const Tensor& w_up,
                              const Tensor& w_down, UnaryOp activation = UnaryOp::kSilu);

}  // namespace heddle
