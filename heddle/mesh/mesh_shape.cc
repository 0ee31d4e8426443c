#include "heddle/mesh/mesh_shape.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "heddle/core/error.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"

namespace heddle {

MeshShape::MeshShape(Shape sizes, std::vector<std::string> names)
    : sizes_(std::move(sizes)), names_(std::move(names)) {
  if (sizes_.empty() || ndim() > kMaxDims) {
    throw UsageError(fmt::format("a mesh has 1 to {} axes, not {}", kMaxDims, ndim()));
  }
  for (int axis = 0; axis < ndim(); ++axis) {
    if (sizes_[axis] < 1) {
      throw UsageError(
          fmt::format("mesh {}: axis {} has size {}, but every axis needs at least one rank",
                      ToString(), axis, sizes_[axis]));
    }
    if (sizes_[axis] > kMaxRanks / ranks_) {
      throw UsageError(
          fmt::format("mesh {} has too many ranks; the limit is {}", ToString(), kMaxRanks));
    }
    ranks_ *= static_cast<int>(sizes_[axis]);
  }
  const auto unusable = [&](const std::string& name) {
    return name.empty() || std::count(names_.begin(), names_.end(), name) > 1;
  };
  if (!names_.empty() &&
      (names_.size() != sizes_.size() || std::any_of(names_.begin(), names_.end(), unusable))) {
    throw UsageError(
        fmt::format("mesh {}: give each axis a name of its own, or name none", ToString()));
  }
}

MeshShape MeshShape::Parse(std::string_view text) {
  const bool named = Contains(text, "=");
  Shape sizes;
  std::vector<std::string> names;
  for (const std::string_view axis : Split(text, named ? "," : "xX,")) {
    const size_t equals = axis.find('=');
    if (equals != std::string_view::npos) names.emplace_back(Trim(axis.substr(0, equals)));
    sizes.push_back(
        ParseInteger(axis.substr(equals + 1), fmt::format("mesh '{}' should be like 2x4", text)));
  }
  return MeshShape(std::move(sizes), std::move(names));
}

int MeshShape::size(MeshAxis axis) const {
  if (axis.index < 0 || axis.index >= ndim()) {
    throw UsageError(fmt::format("mesh {} has no axis {}", ToString(), axis.index));
  }
  return static_cast<int>(sizes_[axis.index]);
}

MeshAxis MeshShape::Axis(std::string_view name) const {
  const auto found = std::find(names_.begin(), names_.end(), name);
  if (found == names_.end()) {
    throw UsageError(fmt::format("mesh {} has no axis '{}'; its names are [{}]", ToString(), name,
                                 fmt::join(names_, ", ")));
  }
  return MeshAxis(static_cast<int>(found - names_.begin()));
}

Shape MeshShape::Coordinates(int rank) const {
  if (rank < 0 || rank >= ranks_)
    throw UsageError(fmt::format("mesh {} has no rank {}", ToString(), rank));
  return Unravel(rank, sizes_);
}

bool MeshShape::IsFirstAlong(const std::vector<MeshAxis>& axes, int rank) const {
  if (axes.empty()) return true;
  const Shape coordinates = Coordinates(rank);
  return std::all_of(axes.begin(), axes.end(), [&](MeshAxis axis) {
    return size(axis) == 1 || coordinates[axis.index] == 0;
  });
}

std::vector<int> MeshShape::Group(const std::vector<MeshAxis>& axes, int rank) const {
  const Shape coordinates = Coordinates(rank);
  const Shape strides = ContiguousStrides(sizes_);
  std::vector<int> group{rank};
  for (const MeshAxis axis : axes) {
    const int length = size(axis);
    if (std::count(axes.begin(), axes.end(), axis) > 1) {
      throw UsageError(fmt::format("axis {} of mesh {} is named twice", axis.index, ToString()));
    }
    std::vector<int> wider;
    for (const int member : group) {
      for (int position = 0; position < length; ++position) {
        wider.push_back(
            member + static_cast<int>((position - coordinates[axis.index]) * strides[axis.index]));
      }
    }
    group = std::move(wider);
  }
  return group;
}

std::vector<std::vector<int>> MeshShape::Groups(const std::vector<MeshAxis>& axes) const {
  std::vector<std::vector<int>> groups;
  std::vector<bool> placed(ranks_);
  for (int rank = 0; rank < ranks_; ++rank) {
    if (placed[rank]) continue;
    for (const int member : groups.emplace_back(Group(axes, rank))) placed[member] = true;
  }
  return groups;
}

std::string MeshShape::ToString() const { return fmt::format("{}", fmt::join(sizes_, "x")); }

}  // namespace heddle
