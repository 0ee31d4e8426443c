// Public.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "heddle/core/shape.h"
#include "heddle/report/heatmap.h"
#include "heddle/report/ranges.h"

namespace heddle {

// The indices of one axis at which some element is bad.
struct BadAxis {
  std::string name;  // rank, batch, token, head or dim.
  int64_t size = 0;
  Ranges ranges;
};

struct BadElement {
  int rank = 0;
  Shape index;  // Along the axes after `rank`.
  double actual = 0;
  double expected = 0;
  double tolerance = 0;
};

// Where a result is bad, in global coordinates.
struct Region {
  // The values in `map` are errors over their tolerance, or one of these.
  static constexpr float kNotFinite = 1e30F;
  static constexpr float kUnwritten = 1e35F;

  std::vector<BadAxis> axes;  // The first is `rank`.
  int64_t count = 0;
  int64_t compared = 0;
  std::optional<BadElement> worst;
  Heatmap map;  // token x dim.
  // The same for each rank and head that has a bad element, up to kMostPanels of them.
  static constexpr size_t kMostPanels = 64;
  std::map<std::pair<int, int64_t>, Heatmap> panels;

  // No ranges if there is no such axis.
  Ranges Along(std::string_view axis) const;
};

}  // namespace heddle
