#include "heddle/compare/patterns.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "heddle/core/statistics.h"
#include "heddle/core/text.h"
#include "heddle/kernels/copy.h"

namespace heddle::compare {
namespace {

using Values = std::vector<double>;
using Names = std::vector<std::string>;

// A pattern is tested on this many of the bad elements, which bounds the time.
constexpr int64_t kSamples = 4096;
// Samples are spread by a prime, so that they do not fall in step with a dim.
constexpr int64_t kSampleStep = 2147483647;
// Fewer bad elements fit some pattern by chance.
constexpr size_t kFewestSamples = 4;
constexpr size_t kFewestSamplesPerSlice = 3;
// A pattern may miss a few elements, whose values are too small to follow it.
constexpr double kNearlyAll = 0.98;
// A median of rounded values gives a factor or a constant to about this share.
constexpr double kErrorOfMedian = 0.01;
// These bound the searches. A shift is at most one large tile.
constexpr int64_t kLongestPermuted = 8192;
constexpr int64_t kLongestShift = 256;
constexpr size_t kMostTransposedDims = 6;
constexpr size_t kMovesShown = 6;
// A transpose leaves only a diagonal in place.
constexpr double kLeastShareTransposed = 0.25;
// Lost terms change nearly every element, and leave hardly any at zero.
constexpr double kLeastShareWithLostTerms = 0.75;
constexpr double kMostZerosWithLostTerms = 0.01;
// A share is estimated to this many standard errors, and only from elements enough to keep that
// under kMostNoise.
constexpr double kStandardErrors = 3;
constexpr double kMostNoise = 0.1;
// A sum that keeps more of its terms cannot be told from one with other errors.
constexpr double kMostKeptShare = 0.99;
// One term of two, less some noise. From here on it reads better to count the terms that lack.
constexpr double kAboutHalf = 0.45;

class Matcher {
 public:
  explicit Matcher(const Comparison& pair)
      : actual(ToValues(pair.actual)),
        expected(ToValues(pair.expected)),
        tolerance(ToValues(pair.tolerance)) {
    for (int64_t i = 0; i < std::ssize(actual); ++i) {
      if (!Equals(i, i) && actual[i] != expected[i]) bad.push_back(i);
    }
    for (int64_t i = 0; i < std::min(kSamples, std::ssize(bad)); ++i)
      samples.push_back(bad[std::ssize(bad) <= kSamples ? i : i * kSampleStep % std::ssize(bad)]);
  }

  bool Equals(int64_t at, int64_t source) const {
    return source >= 0 && std::abs(actual[at] - expected[source]) <= tolerance[source];
  }

  // Whether `holds` is true of nearly every bad element, and there are enough to mean something.
  bool Explains(const std::function<bool(int64_t)>& holds, double share = kNearlyAll) const {
    return samples.size() >= kFewestSamples &&
           static_cast<double>(std::count_if(samples.begin(), samples.end(), holds)) >=
               share * static_cast<double>(samples.size());
  }

  double Median(const std::function<double(int64_t)>& of) const {
    Values values;
    for (const int64_t i : samples) {
      if (std::isfinite(of(i))) values.push_back(of(i));
    }
    return values.empty() ? NAN : heddle::Median(std::move(values));
  }

  Values actual, expected, tolerance;
  std::vector<int64_t> bad, samples;
};

std::optional<Pattern> RecogniseArithmetic(const Matcher& m) {
  if (m.Explains([&](int64_t i) { return m.actual[i] == 0; }))
    return Pattern{Cause::kOutputUnwritten,
                   "Every bad element is 0, as if it had never been written."};
  const double ratio = m.Median([&](int64_t i) { return m.actual[i] / m.expected[i]; });
  if (m.Explains([&](int64_t i) {
        return std::abs(m.actual[i] - ratio * m.expected[i]) <= m.tolerance[i] * std::abs(ratio);
      })) {
    const bool whole =
        std::round(ratio) >= 2 && std::abs(ratio - std::round(ratio)) < kErrorOfMedian;
    return Pattern{
        Cause::kWrongScale,
        fmt::format("The bad elements are {:.4g} x the expected ones.{}", ratio,
                    whole ? " An all-reduce of a value that was already whole does that." : "")};
  }
  const double added = m.Median([&](int64_t i) { return m.actual[i] - m.expected[i]; });
  if (!m.Explains([&](int64_t i) {
        return std::abs(m.actual[i] - added - m.expected[i]) <=
               m.tolerance[i] + std::abs(added) * kErrorOfMedian;
      }))
    return std::nullopt;
  return Pattern{Cause::kConstantAdded,
                 fmt::format("The bad elements are the expected ones plus {:.4g}.", added)};
}

std::optional<Pattern> RecogniseMove(const Matcher& m, const Shape& shape, int dim,
                                     const std::string& axis) {
  const int64_t size = shape[dim];
  const int64_t stride = ContiguousStrides(shape)[dim];
  const auto from = [&](int64_t at, int64_t index) {
    return index < 0 || index >= size ? -1 : at + (index - at / stride % size) * stride;
  };
  // For each bad slice, the expected slice that a few of its elements agree with.
  std::map<int64_t, std::vector<int64_t>> by_slice;
  for (const int64_t at : m.samples) by_slice[at / stride % size].push_back(at);
  if (size > kLongestPermuted || m.samples.size() < kFewestSamplesPerSlice * by_slice.size())
    by_slice.clear();
  for (int64_t step = 1; step < std::min<int64_t>(size, kLongestShift + 1); ++step) {
    for (const int64_t shift : {step, -step}) {
      const auto shifted = [&](int64_t at) {
        return from(at, at / stride % size + shift) < 0 ||
               m.Equals(at, from(at, at / stride % size + shift));
      };
      if (2 * step >= size || std::ssize(m.bad) * 2 < std::ssize(m.actual) ||
          !shifted(m.samples[m.samples.size() / 2]) || !m.Explains(shifted))
        continue;
      return Pattern{Cause::kWrongOffset,
                     fmt::format("It is shifted along {0}: {0} i holds what belongs at i {1} {2}.",
                                 axis, shift > 0 ? '+' : '-', step)};
    }
  }
  std::map<int64_t, int64_t> sources;
  Names moves;
  for (const auto& slice : by_slice) {
    for (int64_t source = 0; source < size && !sources.contains(slice.first); ++source) {
      if (std::all_of(slice.second.begin(), slice.second.end(),
                      [&](int64_t at) { return m.Equals(at, from(at, source)); }))
        sources[slice.first] = source;
    }
    if (!sources.contains(slice.first)) return std::nullopt;
    if (moves.size() < kMovesShown)
      moves.push_back(fmt::format("{} holds {}", slice.first, sources[slice.first]));
  }
  if (sources.empty()) return std::nullopt;
  return Pattern{Cause::kPermuted,
                 fmt::format("The right values are in the wrong places along {}: {}{}", axis,
                             Join(moves, ", "), sources.size() > kMovesShown ? ", ..." : ".")};
}

// If k of n independent terms are summed, both the slope against the whole and the energy are k /
// n.
std::optional<Pattern> RecogniseMissingTerms(const Matcher& m) {
  double aa = 0, ae = 0, ee = 0;
  for (size_t i = 0; i < m.actual.size(); ++i) {
    aa += m.actual[i] * m.actual[i];
    ae += m.actual[i] * m.expected[i];
    ee += m.expected[i] * m.expected[i];
  }
  const double noise = kStandardErrors / std::sqrt(static_cast<double>(m.actual.size()));
  const double share = ae / ee;
  const bool everywhere =
      m.bad.size() > kLeastShareWithLostTerms * m.actual.size() &&
      !m.Explains([&](int64_t i) { return m.actual[i] == 0; }, kMostZerosWithLostTerms);
  if (!everywhere || noise > kMostNoise ||
      !(std::abs(aa / ee - share) < noise * std::sqrt(share * (1 - share))) || share < noise ||
      share > kMostKeptShare)
    return std::nullopt;
  const std::string amount = share >= kAboutHalf
                                 ? fmt::format("lacks one of about {:.0f}", 1 / (1 - share))
                                 : fmt::format("has only one of about {:.0f}", 1 / share);
  return Pattern{
      Cause::kPartialReduction,
      fmt::format("It looks like a sum that {} independent terms, such as one rank's.", amount)};
}

}  // namespace

std::optional<Pattern> RecogniseTranspose(const Comparison& pair, const Names& axes) {
  std::vector<int> order(axes.size());
  std::iota(order.begin(), order.end(), 0);
  const Values actual = ToValues(pair.actual);
  while (axes.size() <= kMostTransposedDims && pair.expected.numel() == std::ssize(actual) &&
         std::next_permutation(order.begin(), order.end())) {
    const Tensor expected = pair.expected.Permute(order);
    bool same = !actual.empty();
    for (int64_t sample = 0; sample < kSamples && same; ++sample) {
      const int64_t i = sample * kSampleStep % expected.numel();
      const Shape at = Unravel(i, expected.shape());
      const int64_t source =
          std::inner_product(at.begin(), at.end(), expected.strides().begin(), int64_t{0});
      same = std::abs(actual[i] - expected.data<double>()[source]) <=
             pair.tolerance.data<double>()[source];
    }
    if (!same) continue;
    Names names;
    for (const int dim : order) names.push_back(axes[dim]);
    return Pattern{
        Cause::kWrongStride,
        fmt::format("It is the expected tensor transposed: laid out as [{}].", Join(names, ", "))};
  }
  return std::nullopt;
}

std::optional<Pattern> RecognisePattern(const Comparison& pair, const Names& axes) {
  const Matcher matcher(pair);
  if (matcher.samples.size() < kFewestSamples) return std::nullopt;
  if (auto arithmetic = RecogniseArithmetic(matcher)) return arithmetic;
  if (matcher.bad.size() > kLeastShareTransposed * matcher.actual.size()) {
    if (auto transposed = RecogniseTranspose(pair, axes)) return transposed;
  }
  for (int dim = 0; dim < pair.expected.ndim(); ++dim) {
    if (auto moved = RecogniseMove(matcher, pair.expected.shape(), dim, axes[dim])) return moved;
  }
  return RecogniseMissingTerms(matcher);
}

}  // namespace heddle::compare
