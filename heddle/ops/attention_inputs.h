#pragma once

#include "heddle/ops/attention_formula.h"

namespace heddle::ops {

// Operation::ShapeInputs for attention. Beside the spec's kinds it knows those that only diagnosis
// asks for: "rising", "falling" and "bent".
void ShapeAttentionInputs(const AttentionFormula& formula, const Problem& problem,
                          std::string_view kind, Inputs& draws);

}  // namespace heddle::ops
