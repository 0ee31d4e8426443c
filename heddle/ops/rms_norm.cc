// out = x / sqrt(mean(x^2) + eps) * weight, along each row.

#include <cmath>

#include "heddle/kernels/copy.h"
#include "heddle/kernels/reduce.h"
#include "heddle/ops/operation.h"
#include "heddle/ops/rows.h"

namespace heddle::ops {
namespace {

class RmsNormOp final : public Operation {
 public:
  RmsNormOp()
      : Operation(
            {.name = "rmsnorm",
             .usual_call = Prototype::Parse("rmsnorm(x, weight, out, tokens, hidden, eps)"),
             .roles = {{"x", {"tokens", "hidden"}},
                       {"weight", {"hidden"}},
                       {"out", {"tokens", "hidden"}}},
             .sizes = {{.name = "tokens", .axis = "token"}, {.name = "hidden", .axis = "dim"}},
             .settings = {{"eps", Cause::kWrongEpsilon}},
             .aliases = {{"x", {"input", "in", "inp", "src"}},
                         {"weight", {"w", "gamma", "g", "scale"}},
                         {"tokens",
                          {"m", "t", "n", "rows", "nrows", "numrows", "batch", "numtokens",
                           "ntokens"}},
                         {"hidden",
                          {"k", "h", "d", "dim", "size", "cols", "ncols", "numcols", "dmodel",
                           "hiddensize", "hiddendim"}},
                         {"eps", {"epsilon"}}},
             .keywords = {{"eps", {"epsilon"}}},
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
    if (kind != "normal")
      draws[0] = draws[0] * (kind == "large" ? kLargeInputs : std::sqrt(SettingOf(problem, "eps")));
    draws[1] = draws[1] * 0.25 + 1;
  }

  std::string TorchBody(const Problem& /*problem*/) const override {
    return "return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * weight";
  }

  std::string FastTorchBody(const Problem& /*problem*/) const override {
    return "return F.rms_norm(x, x.shape[-1:], weight, eps)";
  }

  Tensor Evaluate(const Problem& problem, const Inputs& in) const override {
    const Tensor x = Cast(in[0], in[0].dtype() == DType::kF64 ? DType::kF64 : DType::kF32);
    const Tensor mean_square =
        Reduce(ReduceOp::kAvg, in.size() > 2 ? Square(x) * in[2] : Square(x), 1);
    return x / Map(UnaryOp::kSqrt, mean_square + SettingOf(problem, "eps")) * in[1];
  }

  Estimate Expect(const Problem& problem, const Inputs& in,
                  const Rounding& rounding) const override {
    const Tensor out = Evaluate(problem, in);
    return Stored({out, Square(out) * (3 * rounding.stage + rounding.sum * problem.size("hidden"))},
                  rounding);
  }
};

}  // namespace

const Operation& RmsNormOperation() {
  static const RmsNormOp kOperation;
  return kOperation;
}

}  // namespace heddle::ops
