#include "heddle/ops/attention_inputs.h"

#include <algorithm>
#include <cmath>

#include "heddle/kernels/copy.h"
#include "heddle/ops/logits.h"

namespace heddle::ops {
namespace {

// Queries and keys of the kind "large" are scaled by this, so logits spread past exp's range in
// f32.
constexpr double kLargeScale = 6;
// From the first key to the last, "rising" logits grow by this much: every tile has a new maximum,
// and the early keys still count.
constexpr double kLogitRise = 6;
// In caps, the deviation of "bent" logits. They reach the cap, and no way to compute tanh
// overflows.
constexpr double kBentLogits = 3;

// Adds `shift` to every logit, through dim 0 of q and k. A cap would undo that, so under one the
// bias takes it.
void ShiftLogits(const AttentionFormula& formula, int bias, double shift, Inputs& inputs) {
  if (formula.cap > 0 && bias >= 0) {
    inputs[bias] = inputs[bias] + shift;
    return;
  }
  const double root = std::sqrt(std::abs(shift) / formula.scale);
  Fill(inputs[0].Select(3, 0), root);
  Fill(inputs[1].Select(3, 0), std::copysign(root, shift));
}

// `bias` with minus infinity in parts of each row, which with `as_padding` are the same for all the
// queries of a head. A query keeps one of the keys that it sees, since kernels need not agree on
// what a row without any gives.
Tensor MaskedBias(const AttentionFormula& formula, const Tensor& bias, bool as_padding) {
  const int64_t seq = bias.size(2);
  const int64_t keys = bias.size(3);
  std::vector<double> values =
      ToValues(as_padding ? bias + WithMasks(bias.Slice(2, 0, 1) * 0) : WithMasks(bias));
  for (int64_t row = 0; row < bias.numel() / keys; ++row) {
    const int64_t begin = std::max<int64_t>(row % seq + formula.first_key, 0);
    const int64_t end = std::min(row % seq + formula.last_key + 1, keys);
    if (begin >= end) continue;
    const std::span<double> seen = std::span(values).subspan(row * keys + begin, end - begin);
    if (std::ranges::all_of(seen, [](double value) { return std::isinf(value); })) seen.back() = 0;
  }
  return FromValues(bias.gpu(), bias.shape(), DType::kF64, values);
}

}  // namespace

void ShapeAttentionInputs(const AttentionFormula& formula, const Problem& problem,
                          std::string_view kind, Inputs& draws) {
  const int bias = problem.IndexOf("bias");
  if (kind == "large" || kind == "bent") {
    const double factor = kind == "large" ? kLargeScale : std::sqrt(kBentLogits * formula.cap);
    draws[0] = draws[0] * factor;
    draws[1] = draws[1] * factor;
  } else if (kind == "shifted") {
    // A stray key with logit 0 now outweighs the real ones, and a sum over v keeps growing.
    ShiftLogits(formula, bias, kShiftedLogit, draws);
    draws[2] = draws[2] + 1;
  } else if (kind == "negative") {
    ShiftLogits(formula, bias, -kExtremeLogit, draws);
  } else if (kind == "very_negative") {
    // f16 cannot hold more before scaling.
    ShiftLogits(formula, bias,
                kVeryNegativeLogit / (problem.precision.dtype == DType::kF16 ? 10 : 1), draws);
  } else if (kind == "positive") {
    ShiftLogits(formula, bias, kExtremeLogit, draws);
  } else if (kind == "masked" || kind == "padded") {
    if (IsFloat(problem.roles[bias].dtype))
      draws[bias] = MaskedBias(formula, draws[bias], kind == "padded");
  } else if (kind == "rising" || kind == "falling") {
    // Logits that depend on the key's position alone.
    const double step = (kind == "rising" ? kLogitRise : -kLogitRise) / formula.scale /
                        static_cast<double>(draws[1].size(1));
    Fill(draws[0], 0);
    Fill(draws[0].Select(3, 0), 1);
    const Tensor first_dim = draws[1].Slice(3, 0, 1);
    Copy(AlongDim(first_dim, 1, [&](int64_t key) { return step * static_cast<double>(key); })
             .BroadcastTo(first_dim.shape()),
         first_dim);
    if (bias >= 0) Fill(draws[bias], 0);
  }
}

}  // namespace heddle::ops
