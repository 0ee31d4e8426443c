#include "heddle/ops/variant.h"

#include "heddle/kernels/copy.h"

namespace heddle::ops {

Tensor AlongDim(const Tensor& like, int dim, const std::function<double(int64_t)>& value_at) {
  Shape shape(like.ndim(), 1);
  shape[dim] = like.size(dim);
  std::vector<double> values(shape[dim]);
  for (int64_t i = 0; i < like.size(dim); ++i) values[i] = value_at(i);
  return FromValues(like.gpu(), shape, DType::kF64, values);
}

}  // namespace heddle::ops
