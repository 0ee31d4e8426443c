#pragma once

#include <array>
#include <cstdint>

#include "heddle/core/portable.h"
#include "heddle/core/shape.h"

namespace heddle {

// A walk over one shape in `kOperands` tensors at once, as rows of equal length. Dims that follow
// one another in every operand are merged, so contiguous tensors make one long row. Plain data, so
// it can be a kernel's argument.
template <int kOperands>
struct StridedLoop {
  struct Offsets {
    int64_t of[kOperands];
  };

  // Innermost first: dim 0 is the row.
  int ndim = 1;
  int64_t shape[kMaxDims] = {1};
  int64_t strides[kOperands][kMaxDims] = {};
  int64_t rows = 1;

  StridedLoop() = default;

  StridedLoop(const Shape& sizes, const std::array<const Shape*, kOperands>& operand_strides) {
    for (auto& operand : strides) operand[0] = 1;
    for (size_t dim = sizes.size(); dim-- > 0;) {
      if (sizes[dim] == 1) continue;
      const bool first = ndim == 1 && shape[0] == 1;
      bool follows = !first;
      for (int i = 0; i < kOperands; ++i) {
        if ((*operand_strides[i])[dim] != strides[i][ndim - 1] * shape[ndim - 1]) follows = false;
      }
      if (follows) {
        shape[ndim - 1] *= sizes[dim];
        continue;
      }
      if (!first) ++ndim;
      shape[ndim - 1] = sizes[dim];
      for (int i = 0; i < kOperands; ++i) strides[i][ndim - 1] = (*operand_strides[i])[dim];
    }
    for (int dim = 1; dim < ndim; ++dim) rows *= shape[dim];
  }

  HEDDLE_PORTABLE int64_t row_length() const { return shape[0]; }
  HEDDLE_PORTABLE int64_t step(int operand) const { return strides[operand][0]; }
  HEDDLE_PORTABLE int64_t numel() const { return rows * shape[0]; }

  // Where the element at `column` of `row` lies in each operand, in elements.
  HEDDLE_PORTABLE Offsets At(int64_t row, int64_t column) const {
    Offsets offsets;
    for (int i = 0; i < kOperands; ++i) offsets.of[i] = column * strides[i][0];
    for (int dim = 1; dim < ndim; ++dim) {
      const int64_t outer = dim + 1 == ndim ? 0 : row / shape[dim];
      for (int i = 0; i < kOperands; ++i)
        offsets.of[i] += (row - outer * shape[dim]) * strides[i][dim];
      row = outer;
    }
    return offsets;
  }

  // Calls `visit(offsets, length)` on runs within a row, none over `longest`, that cover the
  // elements [begin, end).
  template <typename Visitor>
  void ForEachRun(int64_t begin, int64_t end, int64_t longest, const Visitor& visit) const {
    while (begin < end) {
      const int64_t column = begin % shape[0];
      int64_t length = shape[0] - column < longest ? shape[0] - column : longest;
      if (end - begin < length) length = end - begin;
      visit(At(begin / shape[0], column), length);
      begin += length;
    }
  }
};

}  // namespace heddle
