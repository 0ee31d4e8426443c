#pragma once

#include <string>
#include <vector>

#include "heddle/report/heatmap.h"
#include "heddle/report/style.h"

namespace heddle {

// Values up to `most` that no earlier level took.
struct HeatLevel {
  float most;
  char glyph;
  std::string meaning;
  enum class Tone : uint8_t { kQuiet, kWarning, kBad } tone;
};

// A character a cell, with equal neighbouring rows merged, and a key to the levels that occur.
std::string DrawHeatmap(const Heatmap& map, const std::vector<HeatLevel>& levels,
                        const Style& style);

}  // namespace heddle
