#pragma once

// Operation::Variants and Operation::Probe for attention.

#include "heddle/ops/attention_spec.h"

namespace heddle::ops {

// The likeliest come first. They refer to `operation`, which must outlive them.
std::vector<Variant> AttentionVariants(const Operation& operation, const AttentionExtras& extras,
                                       const Problem& problem);

std::optional<Explanation> ProbeAttention(const AttentionExtras& extras, Experiments& experiments);

}  // namespace heddle::ops
