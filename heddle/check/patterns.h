#pragma once

#include <optional>

#include "heddle/check/locator.h"
#include "heddle/check/variant.h"

namespace heddle::check {

// How a result on the host relates to the expected one, from the two alone: scaled, shifted,
// transposed, permuted, or a sum that lacks terms. `axes` names the dims.
std::optional<Explanation> RecognisePattern(const Comparison& pair,
                                            const std::vector<std::string>& axes);

// The same for a result whose shape is another, if it is the expected one with its dims reordered.
std::optional<Explanation> RecogniseTranspose(const Comparison& pair,
                                              const std::vector<std::string>& axes);

}  // namespace heddle::check
