#pragma once

// Guesses at where plain tensors lie in a whole one.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "heddle/tensor/tensor.h"

namespace heddle::diff {

// `length` indices of a piece, from `local`, are those of the whole from `global`.
struct Run {
  int64_t local, global, length;

  auto operator<=>(const Run&) const = default;
};

// For each dim, the runs of one piece. Pieces with the same spot are replicas, or terms of a sum.
using Spot = std::vector<std::vector<Run>>;

struct Arrangement {
  std::vector<Spot> spots;  // For each piece.
  std::string description;  // Such as "split on dim 1".
  bool is_split = false;    // Along a dim that heddle had to guess.
};

// The ways that a grid of ranks cuts a tensor, the plainest first: in blocks, perhaps uneven or
// padded; as two or three fused tensors that are each cut so; in zigzag; or dealt in turns.
std::vector<Arrangement> UsualArrangements(std::span<const Shape> pieces, const Shape& whole);

// The same, where each piece's `samples` lie along `dim`, perhaps flattened with the dims after it.
std::vector<Arrangement> ArrangementsOfSamples(std::span<const Shape> pieces,
                                               std::span<const Shape> samples, const Shape& whole,
                                               int dim);

// For pieces that are cut along one dim in any other way: looks for each slice by its values.
std::optional<Arrangement> MatchByValues(std::span<const Tensor> pieces, const Tensor& whole);

// The same cuts for other tensors, such as a layer's weights after its output.
std::optional<Arrangement> CutAlike(const Arrangement& known, std::span<const Shape> pieces,
                                    const Shape& whole);

}  // namespace heddle::diff
