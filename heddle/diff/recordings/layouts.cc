#include "heddle/diff/recordings/layouts.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "heddle/kernels/copy.h"

namespace heddle::diff {
namespace {

constexpr size_t kMostArrangements = 64;

std::vector<int> SplitDims(std::span<const Shape> pieces, const Shape& whole) {
  std::vector<int> dims;
  for (int dim = 0; dim < std::ssize(whole); ++dim) {
    if (std::any_of(pieces.begin(), pieces.end(),
                    [&](const Shape& one) { return one[dim] != whole[dim]; }))
      dims.push_back(dim);
  }
  return dims;
}

Arrangement Uncut(size_t pieces, const Shape& whole) {
  Spot spot;
  for (const int64_t size : whole) spot.push_back({{0, 0, size}});
  return {std::vector(pieces, spot)};
}

void Note(Arrangement& arrangement, int dim, const std::string& how) {
  arrangement.description +=
      fmt::format("{}split on dim {}{}", arrangement.is_split ? " and " : "", dim, how);
  arrangement.is_split = true;
}

// Neighbouring blocks lie `stride` ranks apart.
std::optional<Arrangement> Cut(Arrangement cut, std::span<const Shape> pieces, int64_t size,
                               int dim, size_t stride, int64_t fused) {
  Shape starts{0};
  while (starts.back() < size ||
         pieces.size() % (stride * std::max<size_t>(starts.size() - 1, 1)) != 0) {
    const size_t next = (starts.size() - 1) * stride;
    if (next >= pieces.size()) return std::nullopt;
    starts.push_back(starts.back() + pieces[next][dim]);
  }
  const size_t blocks = starts.size() - 1;
  if (blocks < 2 && (stride > 1 || fused > 1 || blocks == 0)) return std::nullopt;
  // Only a padded last block may reach beyond the end.
  if (starts.back() > size && (fused > 1 || blocks < 2 || starts[blocks - 1] >= size))
    return std::nullopt;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const size_t block = i / stride % blocks;
    const int64_t length = pieces[i][dim];
    if (length != starts[block + 1] - starts[block] || length % fused != 0) return std::nullopt;
    std::vector<Run>& runs = cut.spots[i][dim] = {};
    for (int64_t k = 0; k < fused; ++k) {
      runs.push_back({k * length / fused, (k * size + starts[block]) / fused,
                      std::min(length, size - starts[block]) / fused});
    }
  }
  Note(cut, dim, fused == 1 ? "" : fmt::format(" as {} fused tensors", fused));
  return cut;
}

// Context parallelism gives each rank an early and a late part of the sequence, and a sampler
// gives it every nth sample.
std::optional<Arrangement> Interleave(Arrangement cut, std::span<const Shape> pieces, int64_t size,
                                      int dim, size_t stride, bool is_zigzag) {
  constexpr int64_t kMostDealt = 1024;
  const int64_t length = pieces[0][dim];
  const auto is_alike = [&](const Shape& one) { return one[dim] == length; };
  if (length < 2 || size <= length || size % length != 0 || !std::ranges::all_of(pieces, is_alike))
    return std::nullopt;
  const int64_t blocks = size / length;
  if (pieces.size() % (stride * blocks) != 0 || (is_zigzag ? length % 2 != 0 : length > kMostDealt))
    return std::nullopt;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const auto block = static_cast<int64_t>(i / stride % blocks);
    const int64_t half = length / 2;
    std::vector<Run>& runs = cut.spots[i][dim] = {};
    if (is_zigzag) runs = {{0, block * half, half}, {half, size - (block + 1) * half, half}};
    for (int64_t k = 0; k < length && !is_zigzag; ++k) runs.push_back({k, k * blocks + block, 1});
  }
  Note(cut, dim, is_zigzag ? " in zigzag" : " in turns");
  return cut;
}

// For each index of `dim`, the elements at a few places.
std::vector<std::vector<double>> SampleSlices(const Tensor& tensor, int dim) {
  constexpr int64_t kSamples = 48;
  const Tensor rows = Contiguous(tensor.Transpose(0, dim));
  const Tensor flat =
      rows.Reshape({rows.size(0), rows.numel() / std::max<int64_t>(rows.size(0), 1)});
  const int64_t count = std::min(kSamples, flat.size(1));
  const std::vector<double> values =
      ToValues(flat.Slice(1, 0, count, std::max<int64_t>(flat.size(1) / kSamples, 1)));
  std::vector<std::vector<double>> slices;
  for (auto at = values.begin(); at != values.end(); at += count)
    slices.emplace_back(at, at + count);
  return slices;
}

double Gap(const std::vector<double>& a, const std::vector<double>& b) {
  double gap = 0;
  double size = 1e-300;
  for (size_t i = 0; i < a.size(); ++i) {
    gap += (a[i] - b[i]) * (a[i] - b[i]);
    size += b[i] * b[i];
  }
  return std::isnan(gap) ? INFINITY : std::sqrt(gap / size);
}

std::vector<Arrangement> CutOtherDims(Arrangement start, int settled, std::span<const Shape> pieces,
                                      const Shape& whole) {
  std::vector<Arrangement> all{std::move(start)};
  for (const int dim : SplitDims(pieces, whole)) {
    if (dim == settled) continue;
    std::vector<Arrangement> finer;
    for (const int64_t fused : {1, 3, 2}) {
      for (size_t stride = 1; stride < std::max<size_t>(pieces.size(), 2); ++stride) {
        for (size_t i = 0; i < all.size() && finer.size() < kMostArrangements; ++i) {
          if (auto cut = Cut(all[i], pieces, whole[dim], dim, stride, fused)) finer.push_back(*cut);
        }
      }
    }
    for (const bool is_zigzag : {true, false}) {
      for (size_t stride = 1; stride < pieces.size(); ++stride) {
        for (size_t i = 0; i < all.size() && finer.size() < 2 * kMostArrangements; ++i) {
          if (auto cut = Interleave(all[i], pieces, whole[dim], dim, stride, is_zigzag))
            finer.push_back(*cut);
        }
      }
    }
    // Two dims that are cut along the same axis of the grid leave holes.
    std::erase_if(finer, [&](const Arrangement& cut) {
      std::set<std::vector<Run>> blocks;
      std::set<Spot> before;
      for (Spot spot : cut.spots) {
        blocks.insert(std::exchange(spot[dim], {}));
        before.insert(spot);
      }
      return std::set(cut.spots.begin(), cut.spots.end()).size() != blocks.size() * before.size();
    });
    all = std::move(finer);
  }
  return all;
}

}  // namespace

std::vector<Arrangement> UsualArrangements(std::span<const Shape> pieces, const Shape& whole) {
  return CutOtherDims(Uncut(pieces.size(), whole), -1, pieces, whole);
}

std::vector<Arrangement> ArrangementsOfSamples(std::span<const Shape> pieces,
                                               std::span<const Shape> samples, const Shape& whole,
                                               int dim) {
  const int64_t each = pieces[0][dim] / std::ssize(samples[0]);
  Arrangement start = Uncut(pieces.size(), whole);
  std::set<int64_t> covered;
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (pieces[i][dim] != each * std::ssize(samples[i])) return {};
    std::vector<Run>& runs = start.spots[i][dim] = {};
    for (const int64_t sample : samples[i]) {
      const int64_t local = runs.empty() ? 0 : runs.back().local + runs.back().length;
      if (runs.empty() || runs.back().global + runs.back().length != sample * each)
        runs.push_back({local, sample * each, 0});
      runs.back().length += each;
      covered.insert(sample);
    }
  }
  const int64_t count = std::ssize(covered);
  if (each == 0 || count * each != whole[dim] || *covered.rbegin() >= count) return {};
  Note(start, dim, " by its samples");
  return CutOtherDims(std::move(start), dim, pieces, whole);
}

std::optional<Arrangement> MatchByValues(std::span<const Tensor> pieces, const Tensor& whole) {
  // Unrelated slices lie about 1.4 of their size apart. A slice continues a run if it is near the
  // next one, and otherwise starts a run at the nearest, unless even that is far.
  constexpr double kNear = 0.2;
  constexpr double kFar = 0.6;
  // With fewer values to a slice, any would find a match.
  constexpr int64_t kFewestInSlice = 8;
  constexpr size_t kMostRuns = 256;
  std::vector<Shape> shapes;
  for (const Tensor& piece : pieces) shapes.push_back(piece.shape());
  const std::vector<int> dims = SplitDims(shapes, whole.shape());
  if (dims.size() != 1 || whole.numel() < kFewestInSlice * whole.size(dims[0]) ||
      whole.numel() == 0)
    return std::nullopt;
  const int dim = dims[0];
  const auto wanted = SampleSlices(whole, dim);
  std::vector<bool> covered(wanted.size());
  Arrangement found = Uncut(pieces.size(), whole.shape());
  for (size_t i = 0; i < pieces.size(); ++i) {
    std::vector<Run>& runs = found.spots[i][dim] = {};
    int64_t local = 0;
    for (const std::vector<double>& slice : SampleSlices(pieces[i], dim)) {
      int64_t global = runs.empty() ? -1 : runs.back().global + runs.back().length;
      if (global < 0 || global == std::ssize(wanted) || Gap(slice, wanted[global]) > kNear) {
        const auto nearest = std::min_element(
            wanted.begin(), wanted.end(),
            [&](const auto& a, const auto& b) { return Gap(slice, a) < Gap(slice, b); });
        if (runs.size() == kMostRuns || Gap(slice, *nearest) > kFar) return std::nullopt;
        if (nearest - wanted.begin() != global) {
          global = nearest - wanted.begin();
          runs.push_back({local, global, 0});
        }
      }
      ++runs.back().length;
      ++local;
      covered[global] = true;
    }
  }
  if (std::count(covered.begin(), covered.end(), false) > 0) return std::nullopt;
  Note(found, dim, " in an order of its own");
  return found;
}

std::optional<Arrangement> CutAlike(const Arrangement& known, std::span<const Shape> pieces,
                                    const Shape& whole) {
  const std::vector<int> dims = SplitDims(pieces, whole);
  if (dims.size() != 1 || known.spots.size() != pieces.size()) return std::nullopt;
  for (size_t along = 0; along < known.spots[0].size(); ++along) {
    Arrangement alike = Uncut(pieces.size(), whole);
    bool fits = true;
    int64_t end = 0;
    for (size_t i = 0; i < pieces.size(); ++i) {
      int64_t length = 0;
      alike.spots[i][dims[0]] = known.spots[i][along];
      for (const Run& run : known.spots[i][along]) {
        length += run.length;
        end = std::max(end, run.global + run.length);
      }
      if (length != pieces[i][dims[0]]) fits = false;
    }
    Note(alike, dims[0], " in an order of its own");
    if (fits && end == whole[dims[0]]) return alike;
  }
  return std::nullopt;
}

}  // namespace heddle::diff
