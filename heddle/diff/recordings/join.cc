#include "heddle/diff/recordings/join.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <set>

#include "heddle/core/interrupt.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/elementwise.h"

namespace heddle::diff {
namespace {

constexpr size_t kMostLearnt = 8;
// A less usual arrangement replaces the best so far only if it is clearly nearer.
constexpr double kClearlyNearer = 0.8;

// What the pieces that share a spot are to one another. Empty: replicas.
using Fold = std::string;

bool SameBits(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() &&
         (a.numel() == 0 || std::memcmp(a.data(), b.data(), a.bytes()) == 0);
}

std::vector<Shape> ShapesOf(const std::vector<Tensor>& values) {
  std::vector<Shape> shapes;
  for (const Tensor& value : values) shapes.push_back(value.shape());
  return shapes;
}

void AddBoxes(compare::Part part, const Spot& spot, size_t dim, std::vector<compare::Part>& parts) {
  if (dim == spot.size()) {
    if (part.value.numel() > 0) parts.push_back(std::move(part));
    return;
  }
  for (const Run& run : spot[dim]) {
    compare::Part box = part;
    box.offset.push_back(run.global);
    box.value = part.value.Slice(static_cast<int>(dim), run.local, run.length);
    AddBoxes(std::move(box), spot, dim + 1, parts);
  }
}

// Nothing if there is a `fold` and nothing to fold.
std::optional<std::vector<compare::Part>> Place(const Pieces& pieces,
                                                const std::vector<Tensor>& values,
                                                const Arrangement& arrangement, const Fold& fold,
                                                bool is_declared) {
  std::map<Spot, std::vector<compare::Part>> cells;
  for (size_t i = 0; i < values.size(); ++i) {
    std::vector<compare::Part>& cell = cells[arrangement.spots[i]];
    // Equal pieces are replicas, even among the terms of a sum, unless a placement says otherwise.
    const auto twin = std::find_if(cell.begin(), cell.end(), [&](const compare::Part& other) {
      return (fold.empty() || !is_declared) && SameBits(other.value, values[i]);
    });
    if (twin == cell.end()) {
      cell.push_back({{pieces[i].rank}, {}, values[i], static_cast<int>(cell.size())});
    } else {
      twin->ranks.push_back(pieces[i].rank);
    }
  }
  std::vector<compare::Part> parts;
  bool has_folded = false;
  for (auto& [spot, cell] : cells) {
    if (!fold.empty()) {
      const BinaryOp op = fold == "max"   ? BinaryOp::kMax
                          : fold == "min" ? BinaryOp::kMin
                                          : BinaryOp::kAdd;
      for (size_t i = 1; i < cell.size(); ++i) {
        cell[0].value = Map(op, cell[0].value, cell[i].value);
        cell[0].ranks.insert(cell[0].ranks.end(), cell[i].ranks.begin(), cell[i].ranks.end());
        has_folded = true;
      }
      if (fold == "avg") cell[0].value = cell[0].value * (1.0 / static_cast<double>(cell.size()));
      cell.resize(1);
    }
    for (const compare::Part& part : cell) AddBoxes(part, spot, 0, parts);
  }
  if (!fold.empty() && !has_folded && !is_declared) return std::nullopt;
  return parts;
}

std::optional<Arrangement> Declared(const Pieces& pieces) {
  Arrangement declared{.description = "by its placements"};
  for (const Piece& piece : pieces) {
    if (!piece.placed || piece.placed->whole != pieces[0].placed->whole) return std::nullopt;
    Spot& spot = declared.spots.emplace_back();
    for (size_t dim = 0; dim < piece.shape.size(); ++dim)
      spot.push_back({{0, piece.placed->offset[dim], piece.shape[dim]}});
  }
  return declared;
}

// Terms are added once each, whatever other mesh axes repeat them.
std::optional<std::vector<compare::Part>> PlaceDeclared(const Pieces& pieces,
                                                        const std::vector<Tensor>& values,
                                                        const Arrangement& declared) {
  Pieces kept;
  std::vector<Tensor> terms;
  Arrangement spots;
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (pieces[i].placed->is_repeat) continue;
    kept.push_back(pieces[i]);
    terms.push_back(values[i]);
    spots.spots.push_back(declared.spots[i]);
  }
  return Place(kept, terms, spots, pieces[0].placed->partial, true);
}

Tensor Paste(const std::vector<compare::Part>& parts, const Shape& shape, DType dtype) {
  const Tensor whole = Full(LogicalGpu::Host(), shape, dtype, 0);
  for (const compare::Part& part : parts) {
    if (part.copy == 0) Copy(part.value, whole.Slice(part.offset, part.value.shape()));
  }
  return whole;
}

// Batches come first, or after the sequence as in Megatron.
constexpr int kBatchDims = 2;

// Empty unless each piece's are known.
std::vector<Shape> SamplesOf(const Pieces& pieces) {
  std::vector<Shape> samples;
  for (const Piece& piece : pieces) {
    if (!piece.samples) return {};
    samples.push_back(*piece.samples);
  }
  return samples;
}

// With the samples in their places, and the other dims as long as the other side's.
std::vector<Tensor> WholesBySamples(const Pieces& pieces, const std::vector<Tensor>& values,
                                    const Shape& other) {
  const std::vector<Shape> samples = SamplesOf(pieces);
  std::vector<Tensor> wholes;
  if (std::set(samples.begin(), samples.end()).size() < 2) return wholes;
  int64_t count = 0;
  for (const Shape& own : samples) count = std::max(count, std::ranges::max(own) + 1);
  for (int dim = 0; dim < std::min(kBatchDims, values[0].ndim()); ++dim) {
    Shape shape = values[0].shape();
    for (size_t at = 0; at < shape.size(); ++at) shape[at] = std::max(shape[at], other[at]);
    shape[dim] = values[0].size(dim) / std::ssize(samples[0]) * count;
    for (const Arrangement& one : ArrangementsOfSamples(ShapesOf(values), samples, shape, dim))
      wholes.push_back(Paste(*Place(pieces, values, one, "", false), shape, values[0].dtype()));
  }
  return wholes;
}

// What the expected side's pieces may add up to. The other side's shapes show which dim is cut.
std::vector<Tensor> Wholes(const Pieces& pieces, const std::vector<Tensor>& values,
                           const Pieces& others) {
  const DType dtype = values[0].dtype();
  std::vector<Tensor> wholes;
  if (const auto declared = Declared(pieces)) {
    wholes.push_back(
        Paste(*PlaceDeclared(pieces, values, *declared), pieces[0].placed->whole, dtype));
    if (pieces[0].shape == pieces[0].placed->whole || !pieces[0].placed->partial.empty())
      return wholes;
  }
  const auto is_twin = [&](const Tensor& value) { return SameBits(value, values[0]); };
  const auto is_flat = [&](const Tensor& value) { return value.ndim() != values[0].ndim(); };
  const Shape& other = others[0].placed ? others[0].placed->whole : others[0].shape;
  if (std::any_of(values.begin(), values.end(), is_flat) ||
      other.size() != values[0].shape().size())
    return wholes.empty() ? std::vector{values[0]} : wholes;
  if (std::all_of(values.begin(), values.end(), is_twin)) wholes.push_back(values[0]);
  std::ranges::copy(WholesBySamples(pieces, values, other), std::back_inserter(wholes));
  const auto add = [&](const Shape& shape, const Fold& fold) {
    for (const Arrangement& arrangement : UsualArrangements(ShapesOf(values), shape)) {
      if (const auto parts = Place(pieces, values, arrangement, fold, false))
        wholes.push_back(Paste(*parts, shape, dtype));
    }
  };
  // With as many ranks on both sides the shapes tell nothing, and any dim serves to pair them.
  const bool is_even = pieces.size() == others.size() && !std::ranges::all_of(values, is_twin);
  for (int dim = values[0].ndim() - 1; dim >= 0; --dim) {
    if (other[dim] == values[0].size(dim) && !(is_even && dim + 1 == values[0].ndim())) continue;
    Shape shape = values[0].shape();
    shape[dim] = 0;
    for (const Tensor& value : values) shape[dim] += value.size(dim);
    add(shape, "");
  }
  if (others.size() == 1 && other != values[0].shape()) add(other, "");
  if (other == values[0].shape()) {
    add(other, "sum");
    if (other.empty()) add(other, "avg");
  }
  if (wholes.empty()) wholes.push_back(values[0]);
  return wholes;
}

// Where the boxes make up only a part of the other run's tensor, as a micro-batch's do under tensor
// parallelism, each such part becomes one plain piece.
void AssembleParts(Pieces& pieces, std::vector<Tensor>& values, const Shape& other) {
  const Piece first = pieces[0];
  if (!first.placed || !first.placed->partial.empty() ||
      NumElements(first.whole()) >= NumElements(other))
    return;
  Pieces plain;
  std::vector<Tensor> parts;
  for (const std::vector<size_t>& set : WholeSets(pieces)) {
    plain.push_back(
        {.rank = pieces[set[0]].rank, .shape = first.whole(), .samples = pieces[set[0]].samples});
    parts.emplace_back(LogicalGpu::Host(), first.whole(), values[0].dtype());
    for (const size_t box : set)
      Copy(values[box], parts.back().Slice(pieces[box].placed->offset, pieces[box].shape));
  }
  if (plain.empty()) return;
  pieces = std::move(plain);
  values = std::move(parts);
}

}  // namespace

Joined Joiner::JoinTo(const Pieces& pieces, const std::vector<Tensor>& values, const Tensor& whole,
                      const Aim& aim) {
  Joined best{.expected = whole, .distance = {INFINITY, INFINITY, INFINITY}};
  const std::optional<Arrangement> declared = Declared(pieces);
  const auto settles = [&](std::optional<std::vector<compare::Part>> parts,
                           const Arrangement& arrangement, const Fold& guessed) {
    ThrowIfInterrupted();
    if (!parts) return false;
    const compare::Distance distance = compare::Measure(*parts, whole, aim.floor);
    const bool agrees = IsWithin(distance, aim.limit);
    if (agrees || best.parts.empty() ||
        (!declared && distance.typical < kClearlyNearer * best.distance.typical)) {
      const std::string& description = arrangement.description;
      const std::string how = guessed.empty()    ? ""
                              : guessed == "sum" ? "partial sums"
                                                 : "terms of a mean";
      best = {whole,
              std::move(*parts),
              distance,
              description + (description.empty() || how.empty() ? "" : ", as ") + how,
              !guessed.empty(),
              declared && !guessed.empty()};
      if (!guessed.empty()) best.layout = Joined::Layout::kGuessedTerms;
      if (arrangement.is_split) best.layout = Joined::Layout::kGuessedSplit;
      if (declared && &arrangement == &*declared) best.layout = Joined::Layout::kDeclared;
    }
    return agrees;
  };
  const auto tries = [&](const Arrangement& arrangement) {
    for (const Fold fold : {"", "sum", "avg"}) {
      if (!fold.empty() && !aim.may_be_terms) break;
      if (fold == "avg" && !aim.may_be_mean && whole.numel() > 1) continue;
      if (settles(Place(pieces, values, arrangement, fold, false), arrangement, fold)) return true;
    }
    return false;
  };

  if (declared) {
    const bool fits = pieces[0].placed->whole == whole.shape();
    if (fits && settles(PlaceDeclared(pieces, values, *declared), *declared, "")) return best;
    // Fused weights are often reordered before they are sharded, which placements do not tell.
    if (!pieces[0].placed->partial.empty() || (fits && tries(*declared))) return best;
  }
  const std::vector<Shape> shapes = ShapesOf(values);
  if (std::any_of(shapes.begin(), shapes.end(),
                  [&](const Shape& one) { return std::ssize(one) != whole.ndim(); }))
    return best;
  for (const Arrangement& arrangement : UsualArrangements(shapes, whole.shape())) {
    if (tries(arrangement)) return best;
  }
  const std::vector<Shape> samples = SamplesOf(pieces);
  for (int dim = 0; dim < std::min(kBatchDims, whole.ndim()) && !samples.empty(); ++dim) {
    if (std::ranges::any_of(ArrangementsOfSamples(shapes, samples, whole.shape(), dim), tries))
      return best;
  }
  for (const Arrangement& known : learnt_) {
    if (const auto alike = CutAlike(known, shapes, whole.shape()); alike && tries(*alike))
      return best;
  }
  if (const auto found = aim.is_thorough ? MatchByValues(values, whole) : std::nullopt;
      found && tries(*found)) {
    learnt_.push_front(*found);
    learnt_.resize(std::min(learnt_.size(), kMostLearnt));
  }
  return best;
}

Joined Joiner::Join(Pieces actual, Pieces expected, const Aim& aim) {
  const auto is_narrow = [](const Pieces& pieces) {
    return IsFloat(pieces[0].dtype) && pieces[0].dtype != DType::kF64;
  };
  const DType dtype = is_narrow(actual) && is_narrow(expected) ? DType::kF32 : DType::kF64;
  const auto load = [&](const Pieces& pieces, double factor) {
    std::vector<Tensor> values;
    for (const Piece& piece : pieces) {
      values.push_back(Cast(piece.Load(), dtype));
      if (factor != 1) values.back() = values.back() * (1 / factor);
    }
    return values;
  };
  std::vector<Tensor> values = load(actual, aim.factor);
  std::vector<Tensor> wanted = load(expected, 1);
  AssembleParts(actual, values, expected[0].whole());
  AssembleParts(expected, wanted, actual[0].whole());
  std::optional<Joined> best;
  for (const Tensor& whole : Wholes(expected, wanted, actual)) {
    Joined joined = JoinTo(actual, values, whole, aim);
    // A sum that meets a sum has shown nothing about a reduction.
    if (actual.size() == expected.size()) joined.is_unreduced = false;
    if (IsWithin(joined.distance, aim.limit)) return joined;
    if (!best || joined.distance.typical < best->distance.typical) best = std::move(joined);
  }
  return *best;
}

}  // namespace heddle::diff
