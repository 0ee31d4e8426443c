#include "heddle/ops/logits.h"

namespace heddle::ops {

std::optional<Explanation> ExplainExtremeLogits(Experiments& experiments) {
  const std::string& kind = experiments.kind();
  if (kind == "normal" || kind == "shifted" || !experiments.Passes("normal") ||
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
