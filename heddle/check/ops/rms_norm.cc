// out = x / sqrt(mean(x^2) + eps) * weight, along each row.

#include <cmath>

#include "heddle/check/operation.h"
#include "heddle/check/ops/rows.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/reduce.h"

namespace heddle::check {
namespace {

class RmsNormOp final : public Operation {
 public:
  RmsNormOp()
      : Operation(
            {.name = "rmsnorm",
             .default_call = "rmsnorm(x, weight, out, tokens, hidden, eps)",
             .roles = {{"x", {"tokens", "hidden"}},
                       {"weight", {"hidden"}},
                       {"out", {"tokens", "hidden"}}},
             .sizes = {{.name = "tokens", .axis = "token"}, {.name = "hidden", .axis = "dim"}},
             .settings = {{"eps", "wrong_epsilon"}},
             .input_kinds = {"normal", "large", "small"},
             .sweep = SweepOfRows(16411),
             .reductions = {{"hidden", ""}},
             .data_size = "tokens",
             .has_own_kernel = false}) {}

  double DefaultSetting(std::string_view /*name*/, const Sizes& /*sizes*/) const override {
    return 1e-6;
  }

  double Work(const Sizes& sizes) const override {
    return 50.0 * sizes.at("tokens") * sizes.at("hidden");
  }

  void ShapeInputs(const Problem& problem, std::string_view kind, Inputs& draws) const override {
    // Small inputs make eps matter.
    if (kind != "normal") draws[0] = draws[0] * (kind == "large" ? 40 : std::sqrt(Eps(problem)));
    draws[1] = draws[1] * 0.25 + 1;
  }

  Tensor Evaluate(const Problem& problem, const Inputs& in) const override {
    const Tensor x = Cast(in[0], in[0].dtype() == DType::kF64 ? DType::kF64 : DType::kF32);
    const Tensor mean_square =
        Reduce(ReduceOp::kAvg, in.size() > 2 ? Square(x) * in[2] : Square(x), 1);
    return x / Map(UnaryOp::kSqrt, mean_square + Eps(problem)) * in[1];
  }

  Estimate Expect(const Problem& problem, const Inputs& in,
                  const Rounding& rounding) const override {
    const Tensor out = Evaluate(problem, in);
    return Stored({out, Square(out) * (3 * rounding.stage + rounding.sum * problem.size("hidden"))},
                  rounding);
  }

 private:
  double Eps(const Problem& problem) const {
    return problem.Setting("eps", DefaultSetting("eps", problem.sizes));
  }
};

}  // namespace

const Operation& RmsNormOperation() {
  static const RmsNormOp kOperation;
  return kOperation;
}

}  // namespace heddle::check
