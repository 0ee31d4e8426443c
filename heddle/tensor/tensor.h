// Public.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "heddle/core/dtype.h"
#include "heddle/core/shape.h"
#include "heddle/device/logical_gpu.h"

namespace heddle {

// A strided view of memory on one logical GPU. Copies and views share that memory and keep it
// alive; `const` protects the view and not the elements. Work on a tensor is ordered by its GPU's
// stream. A negative `dim` counts from the end; a bad one throws UsageError.
class Tensor {
 public:
  // An empty tensor on the host.
  Tensor() : Tensor(LogicalGpu::Host(), {0}, DType::kF32) {}

  // Allocates a row-major tensor, and leaves its elements unset.
  Tensor(const LogicalGpu& gpu, const Shape& shape, DType dtype);

  // A view of existing memory, which `data` keeps alive. `strides` count elements.
  Tensor(LogicalGpu gpu, std::shared_ptr<std::byte> data, Shape shape, Shape strides, DType dtype);

  // A row-major view of memory that the caller keeps alive until the stream is done with it.
  static Tensor Borrow(const LogicalGpu& gpu, void* data, const Shape& shape, DType dtype);

  const LogicalGpu& gpu() const { return gpu_; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  const Shape& strides() const { return strides_; }
  int ndim() const { return static_cast<int>(shape_.size()); }
  int64_t size(int dim) const { return shape_[NormalizeDim(dim, shape_)]; }
  int64_t stride(int dim) const { return strides_[NormalizeDim(dim, shape_)]; }
  int64_t numel() const { return numel_; }
  int64_t bytes() const { return numel_ * SizeOf(dtype_); }
  bool is_contiguous() const;

  // The first element, in the memory of the tensor's device.
  template <typename T = std::byte>
  T* data() const {
    return reinterpret_cast<T*>(data_.get());
  }

  // `length` indices along `dim`, from `start`, `step` apart.
  Tensor Slice(int dim, int64_t start, int64_t length, int64_t step = 1) const;
  // The box of `shape` whose first corner is `offset`.
  Tensor Slice(const Shape& offset, const Shape& shape) const;
  // One index along `dim`, which the result lacks.
  Tensor Select(int dim, int64_t index) const;
  Tensor Transpose(int dim_a, int dim_b) const;
  // The result's dim i is this tensor's dim `order[i]`.
  Tensor Permute(const std::vector<int>& order) const;
  // Repeats dims of size 1, and adds leading dims, as NumPy does. Do not write through the result.
  Tensor BroadcastTo(const Shape& shape) const;
  // These two need a contiguous tensor. Reinterpret gives its bytes as a vector of another type.
  Tensor Reshape(const Shape& shape) const;
  Tensor Reinterpret(DType dtype) const;

  // "f32[10, 7]".
  std::string Describe() const;

 private:
  Tensor View(int64_t offset, Shape shape, Shape strides) const;

  LogicalGpu gpu_;
  int64_t numel_;
  std::shared_ptr<std::byte> data_;
  Shape shape_;
  Shape strides_;
  DType dtype_;
};

// The shape that both broadcast to. Throws UsageError if there is none.
Shape BroadcastShapes(const Shape& a, const Shape& b);

}  // namespace heddle
