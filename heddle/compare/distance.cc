#include "heddle/compare/distance.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "heddle/compare/masks.h"
#include "heddle/core/sizes.h"
#include "heddle/core/statistics.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/elementwise.h"
#include "heddle/kernels/reduce.h"
#include "heddle/tensor/strided_loop.h"

namespace heddle::compare {
namespace {

// Shorter rows are taken together: a few elements say little of their typical size.
constexpr int64_t kShortestRow = 32;

// Fewer large values than this share are outliers, as trained models have, and part of their row.
constexpr double kLeastShareOfMasks = 0.01;
// Two runs may round a mask to different types.
constexpr double kRoundingOfMasks = 0x1p-7;
// Values beyond this stand for infinity.
constexpr double kLeastSentinel = 1e30;
// Keeps the error of a tensor of zeros from being 0 / 0.
constexpr double kLeastSquaredSize = 1e-280;

// Says which of a tensor's values are masks, and so no measure of their row.
class MaskTest {
 public:
  template <typename T>
  explicit MaskTest(std::span<const T> values) : masks_(values) {
    const auto count =
        std::count_if(values.begin(), values.end(), [&](T x) { return !masks_.IsLive(x); });
    has_masks_ =
        static_cast<double>(count) >= kLeastShareOfMasks * static_cast<double>(values.size());
  }

  bool operator()(double value) const {
    return !(std::abs(value) < kLeastSentinel) || (has_masks_ && !masks_.IsLive(value));
  }

  // But for the values that stand for infinity.
  bool is_never_true() const { return !has_masks_; }

 private:
  Masks masks_;
  bool has_masks_ = false;
};

double SquareOfError(double actual, double expected, const MaskTest& is_mask) {
  if (actual == expected || (std::isnan(actual) && std::isnan(expected))) return 0;
  if (std::max(actual, expected) < -kLeastSentinel) return 0;
  if (is_mask(expected) && std::abs(actual / expected - 1) < kRoundingOfMasks) return 0;
  return std::isfinite(actual - expected) ? (actual - expected) * (actual - expected) : INFINITY;
}

// `along` holds each row's product of its error with its expected value.
double BiasOf(const std::vector<double>& along, const std::vector<double>& sizes, double least) {
  constexpr size_t kFewestRows = 8;
  constexpr double kStandardErrors = 5;
  std::vector<double> slopes;
  for (size_t row = 0; row < sizes.size(); ++row) {
    if (sizes[row] > 0) slopes.push_back(along[row] / std::max(sizes[row], least / 4));
  }
  if (slopes.size() < kFewestRows) return 0;
  const auto count = static_cast<double>(slopes.size());
  const double mean = std::accumulate(slopes.begin(), slopes.end(), 0.0) / count;
  double variance = 0;
  for (const double slope : slopes) variance += (slope - mean) * (slope - mean) / (count - 1);
  const double sure = std::abs(mean) - kStandardErrors * std::sqrt(variance / count);
  return sure > 0 ? sure : 0;
}

template <typename T>
Distance MeasureAs(std::span<const Part> parts, const Tensor& whole, double floor) {
  const int64_t last = whole.ndim() == 0 ? 1 : whole.size(-1);
  const int64_t width = RoundUp(kShortestRow, last);
  const int64_t rows = std::max<int64_t>(whole.numel() / width, 1);
  const auto row_of = [&](int64_t index) { return std::min(index / width, rows - 1); };
  const T* expected = whole.data<T>();
  const MaskTest is_mask(std::span<const T>(expected, whole.numel()));
  std::vector<double> sizes(rows);
  for (int64_t begin = 0; begin < whole.numel(); begin += last) {
    double& size = sizes[row_of(begin)];
    for (int64_t i = begin; i < begin + last; ++i)
      size += is_mask(expected[i]) ? 0 : static_cast<double>(expected[i]) * expected[i];
  }
  std::map<int, std::vector<double>> errors;
  std::map<int, std::vector<double>> products;
  for (const Part& part : parts) {
    std::vector<double>& of_copy = errors.try_emplace(part.copy, rows).first->second;
    std::vector<double>& along = products.try_emplace(part.copy, rows).first->second;
    const int64_t first = std::inner_product(part.offset.begin(), part.offset.end(),
                                             whole.strides().begin(), int64_t{0});
    const StridedLoop<2> loop(part.value.shape(), {&part.value.strides(), &whole.strides()});
    const int64_t run = loop.step(1) == 1 && part.value.ndim() > 0 ? part.value.size(-1) : 1;
    loop.ForEachRun(0, part.value.numel(), run, [&](const auto& at, int64_t length) {
      const T* actual = part.value.data<T>() + at.of[0];
      double sum = 0;
      double product = 0;
      for (int64_t i = 0; i < length; ++i) {
        const double own = actual[i * loop.step(0)];
        const double wanted = expected[first + at.of[1] + i];
        const double error = own - wanted;
        const bool is_plain =
            is_mask.is_never_true() && std::abs(error) + std::abs(wanted) < kLeastSentinel;
        const double square = is_plain ? error * error : SquareOfError(own, wanted, is_mask);
        sum += square;
        if (square > 0) product += error * wanted;
      }
      of_copy[row_of(first + at.of[1])] += sum;
      along[row_of(first + at.of[1])] += product;
    });
  }

  std::vector<double> nonzero;
  std::copy_if(sizes.begin(), sizes.end(), std::back_inserter(nonzero),
               [](double x) { return x > 0; });
  const double least =
      std::max({nonzero.empty() ? 0 : Median(nonzero), kLeastSquaredSize,
                floor * floor * static_cast<double>(std::min(width, whole.numel()))});
  Distance distance;
  for (const auto& [copy, squares] : errors) {
    double relative = 0;
    for (int64_t row = 0; row < rows; ++row) {
      const double ratio = squares[row] / std::max(sizes[row], least);
      relative += std::sqrt(ratio);
      distance.worst = std::max(distance.worst, std::sqrt(ratio));
    }
    const auto counted = static_cast<double>(std::max<size_t>(nonzero.size(), 1));
    distance.typical = std::max(distance.typical, relative / counted);
    distance.bias = std::max(distance.bias, BiasOf(products[copy], sizes, least));
    distance.absolute = std::max(distance.absolute,
                                 std::sqrt(std::accumulate(squares.begin(), squares.end(), 0.0)));
  }
  return distance;
}

}  // namespace

Distance Measure(std::span<const Part> parts, const Tensor& whole, double floor) {
  if (whole.numel() == 0) return {};
  return whole.dtype() == DType::kF32 ? MeasureAs<float>(parts, whole, floor)
                                      : MeasureAs<double>(parts, whole, floor);
}

double Dot(const Tensor& a, const Tensor& b) {
  return ToValues(Reduce(ReduceOp::kSum, Cast(a, DType::kF64) * Cast(b, DType::kF64)))[0];
}

}  // namespace heddle::compare
