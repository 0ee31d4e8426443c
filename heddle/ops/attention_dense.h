#pragma once

// The reference for attention with extras, which heddle's fused kernel lacks. It stores the logits
// of a block of queries at a time. Both functions take f64 inputs, and give the output in focus.

#include "heddle/ops/attention_formula.h"

namespace heddle::ops {

Tensor EvaluateDenseAttention(const AttentionFormula& formula, const Problem& problem,
                              const Inputs& inputs);

// The lse of a query that sees no key is not judged: FlashAttention gives infinity there, and
// PyTorch's logsumexp minus infinity.
Estimate ExpectDenseAttention(const AttentionFormula& formula, const Problem& problem,
                              const Inputs& inputs, const Rounding& rounding);

}  // namespace heddle::ops
