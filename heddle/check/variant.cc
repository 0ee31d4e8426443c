#include "heddle/check/variant.h"

#include "heddle/kernels/copy.h"

namespace heddle::check {

std::optional<Explanation> ExplainExtremeLogits(Experiments& experiments) {
  const std::string& kind = experiments.kind();
  if (kind == "normal" || kind == "shifted" || !experiments.Passes("normal") ||
      !experiments.Passes("shifted"))
    return std::nullopt;
  const std::vector<std::string> extreme{"large", "positive", "negative", "very_negative"};
  const auto raised = experiments.Try("positive");
  if (raised && raised->passed && kind != "large" && !experiments.Passes(kind)) {
    return Explanation{
        .cause = "finite_sentinel",
        .detail =
            "It is right when every logit is raised by 200, and wrong when all are far below 0: a "
            "running "
            "maximum or a mask starts from a finite value where minus infinity is needed.",
        .inputs_to_avoid = extreme};
  }
  const auto again = experiments.Try(kind);
  if ((raised && !raised->passed && !experiments.Passes("negative")) ||
      (again && again->not_finite)) {
    return Explanation{.cause = "no_max_subtraction",
                       .detail =
                           "It is right for logits near 0 and wrong for large ones: exp overflows "
                           "or underflows, so the row's "
                           "maximum is not what is subtracted.",
                       .inputs_to_avoid = extreme};
  }
  return std::nullopt;
}

Tensor AlongDim(const Tensor& like, int dim, const std::function<double(int64_t)>& value_at) {
  Shape shape(like.ndim(), 1);
  std::vector<double> values(shape[dim] = like.size(dim));
  for (int64_t i = 0; i < like.size(dim); ++i) values[i] = value_at(i);
  return FromValues(like.gpu(), shape, DType::kF64, values);
}

}  // namespace heddle::check
