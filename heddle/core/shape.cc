#include "heddle/core/shape.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "heddle/core/error.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"

namespace heddle {

int64_t NumElements(const Shape& shape) {
  if (shape.size() > kMaxDims) {
    throw UsageError(fmt::format("a shape has {} dims; the limit is {}", shape.size(), kMaxDims));
  }
  // Empty dims count as 1 here, because strides must not overflow either.
  int64_t span = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) throw UsageError(fmt::format("shape {} has a negative size", FormatShape(shape)));
    if (size == 0) empty = true;
    if (__builtin_mul_overflow(span, std::max<int64_t>(size, 1), &span) || span > (1LL << 59)) {
      throw UsageError(
          fmt::format("shape {} overflows: the limit is 2^59 elements", FormatShape(shape)));
    }
  }
  return empty ? 0 : span;
}

Shape ContiguousStrides(const Shape& shape) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (size_t dim = shape.size(); dim-- > 0;) {
    strides[dim] = stride;
    stride *= std::max<int64_t>(shape[dim], 1);
  }
  return strides;
}

Shape Unravel(int64_t index, const Shape& shape) {
  Shape coordinates(shape.size());
  for (size_t dim = shape.size(); dim-- > 0;) {
    coordinates[dim] = index % shape[dim];
    index /= shape[dim];
  }
  return coordinates;
}

int NormalizeDim(int dim, const Shape& shape) {
  const auto ndim = static_cast<int>(shape.size());
  if (dim < -ndim || dim >= ndim) {
    throw UsageError(fmt::format("shape {} has no dim {}", FormatShape(shape), dim));
  }
  return dim < 0 ? dim + ndim : dim;
}

Shape ParseShape(std::string_view text) {
  std::string_view body = Trim(text);
  if ((body.starts_with('[') && body.ends_with(']')) ||
      (body.starts_with('(') && body.ends_with(')'))) {
    body = Trim(body.substr(1, body.size() - 2));
    if (body.size() > 1 && body.ends_with(',')) body.remove_suffix(1);  // Python's (10,).
  }
  Shape shape;
  if (body.empty()) return shape;
  for (const std::string_view size : Split(body, ",xX")) {
    shape.push_back(ParseInteger(size, fmt::format("a size in '{}'", text)));
  }
  NumElements(shape);
  return shape;
}

std::string FormatShape(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

}  // namespace heddle
