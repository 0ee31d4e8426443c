// Public.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "heddle/core/shape.h"

namespace heddle {

// An axis of a mesh, as opposed to a dim of a tensor.
struct MeshAxis {
  explicit MeshAxis(int position) : index(position) {}
  int index;

  bool operator==(const MeshAxis&) const = default;
};

// The grid of a mesh, without any device. Ranks fill it in row-major order.
class MeshShape {
 public:
  static constexpr int kMaxRanks = 1 << 16;

  // Throws UsageError unless there are 1 to kMaxDims positive sizes, with a product up to
  // kMaxRanks, and either no names or a different one for each axis.
  explicit MeshShape(Shape sizes, std::vector<std::string> names = {});

  // Reads "2x4", or with names "dp=2,tp=4".
  static MeshShape Parse(std::string_view text);

  const Shape& sizes() const { return sizes_; }
  const std::vector<std::string>& names() const { return names_; }
  int ndim() const { return static_cast<int>(sizes_.size()); }
  int ranks() const { return ranks_; }
  int size(MeshAxis axis) const;
  MeshAxis Axis(std::string_view name) const;

  Shape Coordinates(int rank) const;
  bool IsFirstAlong(const std::vector<MeshAxis>& axes, int rank) const;

  // The ranks that differ from `rank` along `axes` alone, itself included, in row-major order of
  // those axes.
  std::vector<int> Group(const std::vector<MeshAxis>& axes, int rank) const;
  // All such groups; each rank is in one.
  std::vector<std::vector<int>> Groups(const std::vector<MeshAxis>& axes) const;

  // "2x4".
  std::string ToString() const;

  bool operator==(const MeshShape&) const = default;

 private:
  Shape sizes_;
  std::vector<std::string> names_;
  int ranks_ = 1;
};

}  // namespace heddle
