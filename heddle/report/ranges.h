// Public.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace heddle {

// Both ends are included.
struct Range {
  int64_t first = 0;
  int64_t last = 0;

  bool operator==(const Range&) const = default;
};

using Ranges = std::vector<Range>;

// Internal, as is all that follows.

// Adds `index`, which must lie beyond those so far.
void Extend(Ranges& ranges, int64_t index);

// The positions at which `marked` is true.
Ranges ToRanges(const std::vector<bool>& marked);

int64_t CountIndices(const Ranges& ranges);

// "3, 8..15". After `most` ranges it says how many indices there are in all.
std::string FormatRanges(const Ranges& ranges, size_t most = 6);
// The same for indices in any order.
std::string FormatIndices(std::vector<int> indices, size_t most = 6);

}  // namespace heddle
