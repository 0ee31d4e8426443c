#include "heddle/tensor/tensor.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "heddle/core/error.h"

namespace heddle {

Tensor::Tensor(const LogicalGpu& gpu, const Shape& shape, DType dtype)
    : gpu_(gpu),
      numel_(NumElements(shape)),
      data_(gpu.Allocate(numel_ * SizeOf(dtype))),
      shape_(shape),
      strides_(ContiguousStrides(shape)),
      dtype_(dtype) {}

Tensor::Tensor(LogicalGpu gpu, std::shared_ptr<std::byte> data, Shape shape, Shape strides,
               DType dtype)
    : gpu_(std::move(gpu)),
      numel_(NumElements(shape)),
      data_(std::move(data)),
      shape_(std::move(shape)),
      strides_(std::move(strides)),
      dtype_(dtype) {
  if (strides_.size() != shape_.size()) {
    throw UsageError(
        fmt::format("strides {} do not fit shape {}", FormatShape(strides_), FormatShape(shape_)));
  }
}

Tensor Tensor::Borrow(const LogicalGpu& gpu, void* data, const Shape& shape, DType dtype) {
  NumElements(shape);
  const std::shared_ptr<std::byte> unowned(std::shared_ptr<void>(), static_cast<std::byte*>(data));
  return {gpu, unowned, shape, ContiguousStrides(shape), dtype};
}

bool Tensor::is_contiguous() const {
  int64_t expected = 1;
  for (int dim = ndim() - 1; dim >= 0 && numel_ > 0; --dim) {
    if (shape_[dim] != 1 && strides_[dim] != expected) return false;
    expected *= shape_[dim];
  }
  return true;
}

Tensor Tensor::View(int64_t offset, Shape shape, Shape strides) const {
  std::byte* first =
      NumElements(shape) == 0 || data() == nullptr ? nullptr : data() + offset * SizeOf(dtype_);
  return {gpu_, {data_, first}, std::move(shape), std::move(strides), dtype_};
}

Tensor Tensor::Slice(int dim, int64_t start, int64_t length, int64_t step) const {
  dim = NormalizeDim(dim, shape_);
  const int64_t room = shape_[dim] - start;
  if (start < 0 || length < 0 || step < 1 || room < 0 ||
      (length > 0 && (room == 0 || (room - 1) / step < length - 1))) {
    throw UsageError(fmt::format("Slice: {} indices from {} in steps of {} do not fit dim {} of {}",
                                 length, start, step, dim, Describe()));
  }
  Shape shape = shape_;
  Shape strides = strides_;
  shape[dim] = length;
  if (length > 1) strides[dim] *= step;
  return View(start * strides_[dim], std::move(shape), std::move(strides));
}

Tensor Tensor::Slice(const Shape& offset, const Shape& shape) const {
  bool fits = offset.size() == shape_.size() && shape.size() == shape_.size();
  for (int dim = 0; fits && dim < ndim(); ++dim) {
    fits = offset[dim] >= 0 && shape[dim] >= 0 && shape[dim] <= shape_[dim] - offset[dim];
  }
  if (!fits) {
    throw UsageError(fmt::format("Slice: a box of {} at {} does not fit {}", FormatShape(shape),
                                 FormatShape(offset), Describe()));
  }
  return View(std::inner_product(offset.begin(), offset.end(), strides_.begin(), int64_t{0}), shape,
              strides_);
}

Tensor Tensor::Select(int dim, int64_t index) const {
  dim = NormalizeDim(dim, shape_);
  Tensor selected = Slice(dim, index, 1);
  selected.shape_.erase(selected.shape_.begin() + dim);
  selected.strides_.erase(selected.strides_.begin() + dim);
  return selected;
}

Tensor Tensor::Transpose(int dim_a, int dim_b) const {
  std::vector<int> order(ndim());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[NormalizeDim(dim_a, shape_)], order[NormalizeDim(dim_b, shape_)]);
  return Permute(order);
}

Tensor Tensor::Permute(const std::vector<int>& order) const {
  Shape shape;
  Shape strides;
  unsigned seen = 0;
  for (const int dim : order) {
    shape.push_back(size(dim));
    strides.push_back(stride(dim));
    seen |= 1U << NormalizeDim(dim, shape_);
  }
  if (order.size() != shape_.size() || seen + 1 != 1U << ndim()) {
    throw UsageError(fmt::format("Permute: [{}] does not name each dim of {} once",
                                 fmt::join(order, ", "), Describe()));
  }
  return View(0, std::move(shape), std::move(strides));
}

Tensor Tensor::BroadcastTo(const Shape& shape) const {
  if (BroadcastShapes(shape_, shape) != shape) {
    throw UsageError(fmt::format("cannot broadcast {} to {}", Describe(), FormatShape(shape)));
  }
  Shape strides(shape.size());
  const size_t added = shape.size() - shape_.size();
  for (int dim = 0; dim < ndim(); ++dim)
    strides[added + dim] = shape_[dim] == 1 ? 0 : strides_[dim];
  return View(0, shape, std::move(strides));
}

Tensor Tensor::Reshape(const Shape& shape) const {
  if (NumElements(shape) != numel_ || !is_contiguous()) {
    throw UsageError(fmt::format("Reshape: cannot view {} as {}: {}", Describe(),
                                 FormatShape(shape),
                                 is_contiguous() ? "the sizes differ" : "call Contiguous first"));
  }
  return View(0, shape, ContiguousStrides(shape));
}

Tensor Tensor::Reinterpret(DType dtype) const {
  if (!is_contiguous() || (bytes() | reinterpret_cast<intptr_t>(data())) % SizeOf(dtype) != 0) {
    throw UsageError(fmt::format("Reinterpret: {} is not a contiguous, aligned run of {}",
                                 Describe(), Name(dtype)));
  }
  return {gpu_, data_, {bytes() / SizeOf(dtype)}, {1}, dtype};
}

std::string Tensor::Describe() const {
  return fmt::format("{}{}", Name(dtype_), FormatShape(shape_));
}

Shape BroadcastShapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t i = 1; i <= shorter.size(); ++i) {
    int64_t& size = result[result.size() - i];
    const int64_t other = shorter[shorter.size() - i];
    if (size == 1) size = other;
    if (other != 1 && other != size) {
      throw UsageError(
          fmt::format("shapes {} and {} do not broadcast", FormatShape(a), FormatShape(b)));
    }
  }
  return result;
}

}  // namespace heddle
