#pragma once

#include <string>
#include <vector>

#include "heddle/compare/region.h"
#include "heddle/tensor/tensor.h"

namespace heddle::compare {

// A rank's piece of a result beside what it should be. The tensors share a shape and a logical GPU.
struct Comparison {
  Tensor actual;     // In the type that the kernel wrote.
  Tensor expected;   // f64.
  Tensor tolerance;  // f64.

  // The largest error over its tolerance, found on the device. NaN if anything is not finite.
  double LargestRatio() const;
  // Whether no element is bad.
  bool IsRight() const;
};

// The bits that each 16-bit word of an unwritten output holds: a NaN that arithmetic never keeps.
// e4m3 has no such NaN, so it takes the rarer of its two.
constexpr uint16_t UnwrittenWord(DType dtype) {
  if (IsFloat8(dtype)) return dtype == DType::kE4M3 ? 0xffff : 0x7d7d;
  return dtype == DType::kF64 ? 0x7ff5 : 0x7fa5;
}

// Whether an element of a contiguous tensor still holds the mark of an unwritten output.
bool IsUnwritten(const Tensor& on_host, int64_t index);

// Finds where a result is bad, from pieces of it, in memory that does not grow with the elements.
// Elements that still hold the mark of an unwritten output are kept apart from wrong ones. Equal
// infinities and NaN against NaN are right.
class Locator {
 public:
  // `axes` names the dims of `shape`.
  Locator(const std::vector<std::string>& axes, const Shape& shape, int ranks, bool seek_unwritten);

  // The piece's first element lies at `offset` of the whole.
  void Add(int rank, const Shape& offset, const Comparison& piece);

  // The region of a rank that is at fault for its whole piece, as when it crashes.
  static Region WholePiece(const std::vector<std::string>& axes, const Shape& shape, int ranks,
                           int rank, const Shape& offset, const Shape& piece);

  Region wrong() const { return wrong_.Finish(compared_); }
  Region unwritten() const { return unwritten_.Finish(compared_); }
  int64_t compared() const { return compared_; }
  // Elements that are NaN or Inf on both sides, and so show little.
  int64_t not_finite() const { return not_finite_; }
  // Elements whose tolerance is infinite.
  int64_t unjudged() const { return unjudged_; }
  // The largest error of a right element, as a part of its tolerance.
  double closest_call() const { return closest_call_; }

 private:
  struct Tally {
    Region region;
    std::vector<std::vector<bool>> marked;  // For each of the region's axes.
    double worst_ratio = 0;

    Region Finish(int64_t compared) const;
  };

  void Scan(int rank, const Shape& offset, const Comparison& piece);
  void Mark(Tally& tally, double ratio, const BadElement& element) const;

  bool seek_unwritten_;
  int row_dim_ = -1;  // The dims that the map shows, if any.
  int column_dim_ = -1;
  int head_dim_ = -1;
  Tally wrong_;
  Tally unwritten_;
  int64_t compared_ = 0;
  int64_t not_finite_ = 0;
  int64_t unjudged_ = 0;
  double closest_call_ = 0;
};

}  // namespace heddle::compare
