#pragma once

#include <optional>

#include "heddle/compare/cause.h"
#include "heddle/compare/locator.h"

namespace heddle::compare {

// Larger tensors are matched by a part, since the search holds several copies in f64.
inline constexpr int64_t kLargestPattern = 1 << 24;

struct Pattern {
  Cause cause = Cause::kUnknown;
  std::string detail;
};

// How a result on the host relates to the expected one, from the two alone: scaled, shifted,
// transposed, permuted, or a sum that lacks terms. `axes` names the dims.
std::optional<Pattern> RecognisePattern(const Comparison& pair,
                                        const std::vector<std::string>& axes);

// The same for a result whose shape is another, if it is the expected one with its dims reordered.
std::optional<Pattern> RecogniseTranspose(const Comparison& pair,
                                          const std::vector<std::string>& axes);

}  // namespace heddle::compare
