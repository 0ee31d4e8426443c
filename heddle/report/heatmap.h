// Public.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace heddle {

// A matrix of any size, folded into a bounded grid whose cells keep the largest value put in them.
class Heatmap {
 public:
  struct Axis {
    std::string name;
    int64_t size = 0;
    int64_t per_cell = 1;

    // Internal. Cells span a power of two, so that their edges fall on the edges of a kernel's
    // tiles.
    static Axis Folded(std::string name, int64_t size, int64_t most_cells);
    int64_t cells() const;
    // The indices in a cell: "64..71".
    std::string Label(int64_t cell) const;
  };

  Heatmap() = default;
  Heatmap(Axis rows, Axis columns);

  // Internal.
  void Raise(int64_t row, int64_t column, float value) {
    float& cell = cells_[row / rows_.per_cell * width_ + column / columns_.per_cell];
    if (value > cell) cell = value;
  }

  const Axis& rows() const { return rows_; }
  const Axis& columns() const { return columns_; }
  float Cell(int64_t row, int64_t column) const { return cells_[row * width_ + column]; }
  bool empty() const { return cells_.empty(); }

 private:
  Axis rows_;
  Axis columns_;
  int64_t width_ = 0;
  std::vector<float> cells_;
};

}  // namespace heddle
