#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "heddle/core/path.h"
#include "heddle/tensor/tensor.h"

namespace heddle::diff {

// The place of each sample of a pass among those that it is compared with. Null if not known.
using Samples = std::shared_ptr<const Shape>;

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
  Samples samples;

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
