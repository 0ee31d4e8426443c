#include "heddle/compare/locator.h"

#include <algorithm>
#include <cmath>

#include "heddle/compare/rounding.h"
#include "heddle/core/interrupt.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/elementwise.h"
#include "heddle/kernels/reduce.h"

namespace heddle::compare {
namespace {

// Bounds the memory that a scan takes.
constexpr int64_t kElementsAtOnce = 1 << 21;
// A heatmap of this size fits a terminal.
constexpr int64_t kMapRows = 32;
constexpr int64_t kMapColumns = 64;

// A bad element's error over its tolerance, kept apart from the values that mean something else.
double RatioForMap(double error, double tolerance) {
  constexpr double kJustBad = 1.001;
  constexpr double kLeastTolerance = 1e-20;
  if (!std::isfinite(error)) return Region::kNotFinite;
  const double ratio =
      std::fmin(error / std::max(tolerance, kLeastTolerance), Region::kNotFinite / 4);
  return std::max(ratio, kJustBad);
}

Region EmptyRegion(const std::vector<std::string>& axes, const Shape& shape, int ranks) {
  Region region{.axes = {{"rank", ranks}}};
  for (size_t dim = 0; dim < shape.size(); ++dim) region.axes.push_back({axes[dim], shape[dim]});
  return region;
}

}  // namespace

bool IsUnwritten(const Tensor& on_host, int64_t index) {
  if (IsFloat8(on_host.dtype()))
    return on_host.data<uint8_t>()[index] == (UnwrittenWord(on_host.dtype()) & 0xff);
  const int64_t words = SizeOf(on_host.dtype()) / 2;
  const uint16_t* first = on_host.data<uint16_t>() + index * words;
  return std::count(first, first + words, UnwrittenWord(on_host.dtype())) == words;
}

double Comparison::LargestRatio() const {
  if (actual.numel() == 0) return 0;
  const Tensor ratio = actual - expected;
  MapInto(UnaryOp::kAbs, ratio, ratio);
  MapInto(BinaryOp::kDivide, ratio, tolerance, ratio);
  return ToValues(Reduce(ReduceOp::kMax, ratio))[0];
}

bool Comparison::IsRight() const {
  if (LargestRatio() <= 1) return true;
  Locator locator(std::vector<std::string>(actual.ndim()), actual.shape(), 1, false);
  locator.Add(0, Shape(actual.ndim()), *this);
  return locator.wrong().count == 0;
}

Locator::Locator(const std::vector<std::string>& axes, const Shape& shape, int ranks,
                 bool seek_unwritten)
    : seek_unwritten_(seek_unwritten) {
  wrong_.region = EmptyRegion(axes, shape, ranks);
  wrong_.marked.resize(wrong_.region.axes.size());
  if (shape.size() >= 2) {
    column_dim_ = static_cast<int>(shape.size()) - 1;
    const auto token = std::find(axes.begin(), axes.end() - 1, "token");
    row_dim_ = token != axes.end() - 1 ? static_cast<int>(token - axes.begin()) : column_dim_ - 1;
    wrong_.region.map = {Heatmap::Axis::Folded(axes[row_dim_], shape[row_dim_], kMapRows),
                         Heatmap::Axis::Folded(axes[column_dim_], shape[column_dim_], kMapColumns)};
  }
  if (const auto head = std::find(axes.begin(), axes.end(), "head"); head != axes.end())
    head_dim_ = static_cast<int>(head - axes.begin());
  unwritten_ = wrong_;
}

void Locator::Add(int rank, const Shape& offset, const Comparison& piece) {
  // Most pieces are right, and that can be seen without leaving the device.
  if (const double ratio = piece.LargestRatio(); ratio <= 1 && IsFinite(piece.tolerance)) {
    compared_ += piece.actual.numel();
    closest_call_ = std::max(closest_call_, ratio);
  } else {
    Scan(rank, offset, piece);
  }
}

void Locator::Scan(int rank, const Shape& offset, const Comparison& piece) {
  const Shape& shape = piece.actual.shape();
  if (piece.actual.numel() > kElementsAtOnce) {
    const auto dim = static_cast<int>(
        std::find_if(shape.begin(), shape.end(), [](int64_t size) { return size > 1; }) -
        shape.begin());
    for (const auto& [start, length] :
         {std::pair{int64_t{0}, shape[dim] / 2}, {shape[dim] / 2, shape[dim] - shape[dim] / 2}}) {
      Shape moved = offset;
      moved[dim] += start;
      Scan(rank, moved,
           {piece.actual.Slice(dim, start, length), piece.expected.Slice(dim, start, length),
            piece.tolerance.Slice(dim, start, length)});
    }
    return;
  }
  ThrowIfInterrupted();
  const Tensor raw = Clone(piece.actual, LogicalGpu::Host());
  const std::vector<double> actual = ToValues(raw);
  const std::vector<double> expected = ToValues(piece.expected);
  const std::vector<double> tolerance = ToValues(piece.tolerance);
  compared_ += std::ssize(actual);

  BadElement element{.rank = rank, .index = offset};
  for (int64_t i = 0; i < std::ssize(actual); ++i) {
    const bool unwritten = seek_unwritten_ && std::isnan(actual[i]) && IsUnwritten(raw, i);
    const bool same =
        actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]));
    const double error = std::abs(actual[i] - expected[i]);
    if (!unwritten && std::isinf(tolerance[i])) {
      ++unjudged_;
    } else if (!unwritten && (same || (std::isfinite(error) && error <= tolerance[i]))) {
      if (!std::isfinite(actual[i])) ++not_finite_;
      if (!same) closest_call_ = std::max(closest_call_, error / tolerance[i]);
    } else {
      element.actual = actual[i];
      element.expected = expected[i];
      element.tolerance = tolerance[i];
      if (unwritten) {
        Mark(unwritten_, Region::kUnwritten, element);
      } else {
        Mark(wrong_, RatioForMap(error, tolerance[i]), element);
      }
    }
    for (int dim = raw.ndim() - 1; dim >= 0; --dim) {
      if (++element.index[dim] < offset[dim] + shape[dim]) break;
      element.index[dim] = offset[dim];
    }
  }
}

void Locator::Mark(Tally& tally, double ratio, const BadElement& element) const {
  ++tally.region.count;
  for (size_t axis = 0; axis < tally.marked.size(); ++axis) {
    const int64_t index = axis == 0 ? element.rank : element.index[axis - 1];
    if (index >= std::ssize(tally.marked[axis])) tally.marked[axis].resize(index + 1);
    tally.marked[axis][index] = true;
  }
  if (row_dim_ >= 0) {
    Region& region = tally.region;
    const std::pair key{element.rank, head_dim_ < 0 ? -1 : element.index[head_dim_]};
    auto panel = region.panels.find(key);
    if (panel == region.panels.end() && region.panels.size() < Region::kMostPanels) {
      panel = region.panels.emplace(key, Heatmap(region.map.rows(), region.map.columns())).first;
    }
    const int64_t row = element.index[row_dim_];
    const int64_t column = element.index[column_dim_];
    region.map.Raise(row, column, static_cast<float>(ratio));
    if (panel != region.panels.end()) panel->second.Raise(row, column, static_cast<float>(ratio));
  }
  if (ratio > tally.worst_ratio) {
    tally.worst_ratio = ratio;
    tally.region.worst = element;
  }
}

Region Locator::Tally::Finish(int64_t compared) const {
  Region finished = region;
  finished.compared = compared;
  for (size_t axis = 0; axis < marked.size(); ++axis)
    finished.axes[axis].ranges = ToRanges(marked[axis]);
  return finished;
}

Region Locator::WholePiece(const std::vector<std::string>& axes, const Shape& shape, int ranks,
                           int rank, const Shape& offset, const Shape& piece) {
  Region region = EmptyRegion(axes, shape, ranks);
  region.axes[0].ranges = {{rank, rank}};
  for (size_t dim = 0; dim < shape.size(); ++dim)
    region.axes[dim + 1].ranges = {{offset[dim], offset[dim] + piece[dim] - 1}};
  return region;
}

}  // namespace heddle::compare
