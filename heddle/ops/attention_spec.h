#pragma once

#include "heddle/ops/operation.h"

namespace heddle::ops {

// What a call may add to plain attention.
struct AttentionExtras {
  bool bias = false;     // [batch, heads, seq, kv_seq], which is added to the logits last.
  bool lse = false;      // A second result, [batch, heads, seq]: ln(sum(exp(logits))).
  bool window = false;   // A query sees the keys that are less than this far from its own.
  bool softcap = false;  // Each scaled logit x becomes softcap * tanh(x / softcap).

  bool any() const { return bias || lse || window || softcap; }
};

OperationSpec AttentionSpec(const AttentionExtras& extras);

}  // namespace heddle::ops
