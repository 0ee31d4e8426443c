// Public.
#pragma once

#include <optional>
#include <string_view>

#include "heddle/tensor/tensor.h"

namespace heddle {

struct AttentionOptions {
  // Query i sees keys 0 to i + kv_seq - seq, so the last query sees them all. A query that sees no
  // key gives zeros.
  bool causal = false;
  std::optional<double> scale;  // Positive; 1 / sqrt(dim) by default.
  int64_t causal_shift = 0;     // Each query sees this many more keys.
};

// softmax(scale q k^T) v. q is [batch, seq, heads, dim]; k and v are [batch, kv_seq, kv_heads,
// dim], and each KV head serves heads / kv_heads neighbouring heads. Any float type, sizes and
// strides. Memory grows linearly with the lengths. Only enqueues.
[[nodiscard]] Tensor Attention(const Tensor& q, const Tensor& k, const Tensor& v,
                               const AttentionOptions& options = {});

// Internal. In words, the kernel that Attention runs for such a `q`.
std::string_view AttentionKernelName(const Tensor& q);

struct AttentionReference {
  Tensor out;
  Tensor log_sum_exp;  // Of each query's logits, [batch, seq, heads, 1]; 0 where it sees none.
};

// The same in float64, whatever the inputs' type, by the plainest method.
[[nodiscard]] AttentionReference ReferenceAttention(const Tensor& q, const Tensor& k,
                                                    const Tensor& v,
                                                    const AttentionOptions& options = {});

}  // namespace heddle
