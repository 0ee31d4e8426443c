// Public.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace heddle {

// Sizes, strides or coordinates, outermost dim first. A scalar's shape is empty.
using Shape = std::vector<int64_t>;

inline constexpr int kMaxDims = 8;

// Throws UsageError for a negative size, over kMaxDims dims, or a product beyond 2^59, which
// leaves room to count bytes in 64 bits.
int64_t NumElements(const Shape& shape);

// Row-major strides, in elements.
Shape ContiguousStrides(const Shape& shape);

// The coordinates of the element at row-major position `index`.
Shape Unravel(int64_t index, const Shape& shape);

// Counts a negative `dim` from the end. Throws UsageError if `shape` has no such dim.
int NormalizeDim(int dim, const Shape& shape);

// Reads "10,7", "10x7" or "[10, 7]"; "" is a scalar. Throws UsageError.
Shape ParseShape(std::string_view text);

// "[10, 7]".
std::string FormatShape(const Shape& shape);

}  // namespace heddle
