// Public.
#pragma once

#include <span>
#include <vector>

#include "heddle/tensor/tensor.h"

namespace heddle {

// Copies between tensors of one shape that do not overlap, whatever their types, strides and
// logical GPUs, in order with both streams. Within a physical device it only enqueues; between the
// CPU and a GPU it blocks. A remote destination is left to its own process.
void Copy(const Tensor& source, const Tensor& destination);

// A contiguous copy on `gpu`.
[[nodiscard]] Tensor Clone(const Tensor& tensor, const LogicalGpu& gpu);

// These return `tensor` itself where it already is as asked, and otherwise a contiguous copy.
[[nodiscard]] Tensor To(const Tensor& tensor, const LogicalGpu& gpu);
[[nodiscard]] Tensor Cast(const Tensor& tensor, DType dtype);
[[nodiscard]] Tensor Contiguous(const Tensor& tensor);

// Elements in row-major order, converted. Both block.
[[nodiscard]] Tensor FromValues(const LogicalGpu& gpu, const Shape& shape, DType dtype,
                                std::span<const double> values);
std::vector<double> ToValues(const Tensor& tensor);

}  // namespace heddle
