#pragma once

#include "heddle/ops/operation.h"

namespace heddle::ops {

// Settings that no call passes, by which variants change the formula.
namespace attention_mistake {

// The causal mask lets each query see this many more keys.
inline constexpr const char* kCausalShift = "causal_shift";
// The window's first key, and without a causal mask its last, lie this many keys later.
inline constexpr const char* kWindowStartShift = "window_start_shift";
inline constexpr const char* kWindowEndShift = "window_end_shift";
// The dims are dealt out to a warp's lanes, and each group of this many lanes sums only its own.
inline constexpr const char* kLanesSummed = "lanes_summed";
inline constexpr int64_t kWarp = 32;
// Each of these is 1 in the variant that makes that mistake.
inline constexpr const char* kBiasIsCapped = "bias_is_capped";
inline constexpr const char* kLseLacksMaximum = "lse_lacks_maximum";

}  // namespace attention_mistake

// What a problem's sizes and settings mean for the logits.
struct AttentionFormula {
  // Further than any key is from any query.
  static constexpr int64_t kFar = int64_t{1} << 40;

  AttentionFormula(const Operation& operation, const Problem& problem);

  double scale;
  double cap;  // 0 for none.
  // Query i sees the keys from i + first_key to i + last_key, as far as there are any.
  int64_t first_key = -kFar;
  int64_t last_key = kFar;
};

}  // namespace heddle::ops
