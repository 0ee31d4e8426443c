#include "heddle/report/ranges.h"

#include <fmt/format.h>

#include <algorithm>

namespace heddle {

void Extend(Ranges& ranges, int64_t index) {
  if (ranges.empty() || ranges.back().last + 1 != index) ranges.push_back({index, index});
  ranges.back().last = index;
}

Ranges ToRanges(const std::vector<bool>& marked) {
  Ranges ranges;
  for (size_t i = 0; i < marked.size(); ++i) {
    if (marked[i]) Extend(ranges, static_cast<int64_t>(i));
  }
  return ranges;
}

int64_t CountIndices(const Ranges& ranges) {
  int64_t count = 0;
  for (const Range& range : ranges) count += range.last - range.first + 1;
  return count;
}

std::string FormatRanges(const Ranges& ranges, size_t most) {
  std::string text;
  for (size_t i = 0; i < ranges.size(); ++i) {
    if (i == most) return fmt::format("{}, ... ({} in all)", text, CountIndices(ranges));
    text += fmt::format("{}{}", i == 0 ? "" : ", ", ranges[i].first);
    if (ranges[i].last != ranges[i].first) text += fmt::format("..{}", ranges[i].last);
  }
  return text;
}

std::string FormatIndices(std::vector<int> indices, size_t most) {
  std::sort(indices.begin(), indices.end());
  Ranges ranges;
  for (const int index : indices) {
    if (ranges.empty() || ranges.back().last != index) Extend(ranges, index);
  }
  return FormatRanges(ranges, most);
}

}  // namespace heddle
