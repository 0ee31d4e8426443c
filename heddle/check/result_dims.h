#pragma once

#include <optional>
#include <span>

#include "heddle/ops/expression.h"

namespace heddle::check {

// A formula, such as h/2 or t*h, that gives `lengths` at the sets of sizes `probes`. The `known`
// ones are preferred, in their order, and the others are made of the sizes `names`.
std::optional<ops::Expression> FitFormula(std::span<const ops::Sizes> probes,
                                          std::span<const int64_t> lengths,
                                          const std::vector<ops::Expression>& known,
                                          const std::vector<std::string>& names);

}  // namespace heddle::check
