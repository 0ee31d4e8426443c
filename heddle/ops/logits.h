#pragma once

// What the operations with a softmax share: the input kinds that move all logits, and the faults
// that those reveal.

#include "heddle/ops/variant.h"

namespace heddle::ops {

// For "shifted". exp still works, and a stray logit of 0 outweighs the real ones.
inline constexpr double kShiftedLogit = -8;
// For "positive" and "negative". exp overflows, or gives 0, in f32.
inline constexpr double kExtremeLogit = 200;
// For "very_negative". It lies below -10000, which often stands in for minus infinity.
inline constexpr double kVeryNegativeLogit = -20000;

// For "masked": `x` with minus infinity in parts of each row, at its start, at its end, over a
// whole tile or here and there. No row is masked throughout.
Tensor WithMasks(const Tensor& x);

std::optional<Explanation> ExplainExtremeLogits(Experiments& experiments);

}  // namespace heddle::ops
