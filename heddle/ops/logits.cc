#include "heddle/ops/logits.h"

#include <cmath>

#include "heddle/core/random.h"
#include "heddle/kernels/copy.h"

namespace heddle::ops {
namespace {

// Each way masks under half of a row, so that most labels of a loss still pick a live value.
bool IsMasked(int64_t row, int64_t column, int64_t width) {
  constexpr int64_t kTile = 32;
  constexpr uint64_t kOneIn = 4;
  const int64_t part = (width - 1) / 2;
  switch (row % 4) {
    case 0:
      return column < part;
    case 1:
      return column >= width - part;
    case 2:
      return width >= 3 * kTile && column / kTile == 1;
    default:
      return column + 1 < width && RandomWord(row, column) % kOneIn == 0;
  }
}

}  // namespace

Tensor WithMasks(const Tensor& x) {
  std::vector<double> values = ToValues(x);
  const int64_t width = x.size(-1);
  for (int64_t i = 0; i < x.numel(); ++i) {
    if (IsMasked(i / width, i % width, width)) values[i] = -INFINITY;
  }
  return FromValues(x.gpu(), x.shape(), DType::kF64, values);
}

std::optional<Explanation> ExplainExtremeLogits(Experiments& experiments) {
  const std::string& kind = experiments.kind();
  if (kind == "normal" || kind == "shifted" || kind == "masked" || !experiments.Passes("normal") ||
      !experiments.Passes("shifted"))
    return std::nullopt;
  const std::vector<std::string> extreme{"large", "positive", "negative", "very_negative"};
  const auto raised = experiments.Try("positive");
  if (raised && raised->passed && kind != "large" && !experiments.Passes(kind)) {
    return Explanation{
        .cause = Cause::kFiniteSentinel,
        .detail =
            "It is right when every logit is raised by 200, and wrong when all are far below 0: a "
            "running maximum or a mask starts from a finite value where minus infinity is needed.",
        .inputs_to_avoid = extreme};
  }
  const auto again = experiments.Try(kind);
  if ((raised && !raised->passed && !experiments.Passes("negative")) ||
      (again && again->not_finite)) {
    return Explanation{.cause = Cause::kNoMaxSubtraction,
                       .detail =
                           "It is right for logits near 0 and wrong for large ones: exp overflows "
                           "or underflows, so the row's maximum is not what is subtracted.",
                       .inputs_to_avoid = extreme};
  }
  return std::nullopt;
}

}  // namespace heddle::ops
