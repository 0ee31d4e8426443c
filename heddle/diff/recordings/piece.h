#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "heddle/core/path.h"
#include "heddle/tensor/tensor.h"

namespace heddle::diff {

// What one rank holds of a tensor.
struct Piece {
  // What a DTensor says of itself.
  struct Placed {
    Shape whole;
    Shape offset;
    std::string partial;     // "sum", "avg", "max" or "min"; empty if it is no Partial.
    bool is_repeat = false;  // Another rank holds the same term of a Partial.
  };

  int rank = 0;
  Path file;
  int64_t start = 0;  // In bytes.
  DType dtype = DType::kF32;
  Shape shape;
  std::optional<Placed> placed;
  int64_t position = 0;  // Of its pass's samples among those that it is compared with.

  const Shape& whole() const { return placed ? placed->whole : shape; }

  // Throws UsageError if the file does not hold it.
  Tensor Load() const;
};

using Pieces = std::vector<Piece>;

using NamedPieces = std::vector<std::pair<std::string, Pieces>>;

// Null if there is none.
const Pieces* Named(const NamedPieces& tensors, std::string_view name);

// Of boxes that say where they lie, the sets that each make up one whole, as indices. Ranks that
// hold the same box are replicas, so the nth to hold it goes into the nth set. Empty if a set has a
// hole.
std::vector<std::vector<size_t>> WholeSets(const Pieces& boxes);

}  // namespace heddle::diff
