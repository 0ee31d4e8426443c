// out = (x - mean) / sqrt(var + eps) * weight + bias, along each row, with the biased variance.

#include <algorithm>
#include <cmath>

#include "heddle/kernels/copy.h"
#include "heddle/kernels/reduce.h"
#include "heddle/ops/operation.h"
#include "heddle/ops/rows.h"

namespace heddle::ops {
namespace {

// The most relative error that the cancellation in E[x^2] - mean^2 is excused, which is that of
// bf16. Without a limit, any result would pass on a user's inputs with a very large mean.
constexpr double kMostCancellation = 1.0 / 256;

// Weights lie this closely around 1, as trained ones do, so that none hides its column.
constexpr double kWeightSpread = 0.25;

// Settings that no call passes. Each is 1 in the variant that makes that mistake.
constexpr const char* kUnbiased = "unbiased";
constexpr const char* kEpsOutsideRoot = "eps_outside_root";
constexpr const char* kMeanIgnored = "mean_ignored";
constexpr const char* kMeanLeftIn = "mean_left_in";

class LayerNormOp final : public Operation {
 public:
  LayerNormOp()
      : Operation(
            {.name = "layernorm",
             .usual_call = Prototype::Parse("layernorm(x, weight, bias, out, tokens, hidden, eps)"),
             .roles = {{"x", {"tokens", "hidden"}},
                       {"weight", {"hidden"}},
                       {"bias", {"hidden"}},
                       {"out", {"tokens", "hidden"}}},
             .sizes = {{.name = "tokens", .axis = "token"}, {.name = "hidden", .axis = "dim"}},
             .settings = {{"eps", Cause::kWrongEpsilon}},
             .aliases = {{"x", {"input", "in", "inp", "src"}},
                         {"weight", {"w", "gamma", "g", "scale"}},
                         {"bias", {"b", "beta", "shift", "offset"}},
                         {"tokens",
                          {"m", "t", "n", "n1", "rows", "nrows", "numrows", "batch", "batchsize",
                           "numtokens", "ntokens"}},
                         {"hidden",
                          {"n", "n2", "c", "k", "h", "d", "dim", "size", "cols", "ncols", "numcols",
                           "channels", "features", "dmodel", "hiddensize", "hiddendim"}},
                         {"eps", {"epsilon"}}},
             .keywords = {{"eps", {"epsilon"}}},
             .input_kinds = {"normal", "large", "small", "shifted"},
             .sweep = SweepOfRows(16411),
             .reductions = {{"hidden", ""}},
             .data_size = "tokens",
             .has_own_kernel = false}) {}

  Prototype CallWithInputs(int count) const override {
    if (count != 2) return spec().usual_call;
    return Prototype::Parse("layernorm(x, weight, out, tokens, hidden, eps)");
  }

  // Many models have no bias.
  std::vector<Role> RolesFor(const std::set<std::string>& named) const override {
    std::vector<Role> roles = spec().roles;
    if (!named.contains("bias"))
      std::erase_if(roles, [](const Role& role) { return role.name == "bias"; });
    return roles;
  }

  double DefaultSetting(std::string_view /*name*/, const Sizes& /*sizes*/) const override {
    return 1e-5;
  }

  double Work(const Sizes& sizes) const override {
    return 80.0 * sizes.at("tokens") * sizes.at("hidden");
  }

  void ShapeInputs(const Problem& problem, std::string_view kind, Inputs& draws) const override {
    if (kind == "large") draws[0] = draws[0] * kLargeInputs;
    // Small inputs make eps matter.
    if (kind == "small") draws[0] = draws[0] * std::sqrt(SettingOf(problem, "eps"));
    if (kind == "shifted") draws[0] = draws[0] + ShiftFor(problem);
    draws[1] = draws[1] * kWeightSpread + 1;
  }

  std::string TorchBody(const Problem& problem) const override {
    return std::string("return F.layer_norm(x, x.shape[-1:], eps=eps) * weight") +
           (problem.IndexOf("bias") < 0 ? "" : " + bias");
  }

  std::string FastTorchBody(const Problem& problem) const override {
    return std::string("return F.layer_norm(x, x.shape[-1:], weight, ") +
           (problem.IndexOf("bias") < 0 ? "None" : "bias") + ", eps)";
  }

  Tensor Evaluate(const Problem& problem, const Inputs& in) const override {
    const auto has = [&](const char* mistake) { return problem.Setting(mistake, 0) != 0; };
    const auto average = [&](const Tensor& terms) {
      const bool masked = std::ssize(in) > problem.input_count();
      return Reduce(ReduceOp::kAvg, masked ? terms * in.back() : terms, 1);
    };
    const Tensor x = Cast(in[0], in[0].dtype() == DType::kF64 ? DType::kF64 : DType::kF32);
    const Tensor centred = has(kMeanIgnored) ? x : x - average(x);
    Tensor var = average(Square(centred));
    if (const double n = x.size(1); has(kUnbiased)) var = var * (n / std::max(n - 1, 1.0));
    const double eps = SettingOf(problem, "eps");
    const Tensor deviation =
        has(kEpsOutsideRoot) ? Map(UnaryOp::kSqrt, var) + eps : Map(UnaryOp::kSqrt, var + eps);
    const Tensor scaled = (has(kMeanLeftIn) ? x : centred) / deviation * in[1];
    const int bias = problem.IndexOf("bias");
    return bias < 0 ? scaled : scaled + in[bias];
  }

  Estimate Expect(const Problem& problem, const Inputs& in,
                  const Rounding& rounding) const override {
    const double long_sum = rounding.sum * problem.size("hidden");
    const Tensor mean = Reduce(ReduceOp::kAvg, in[0], 1);
    const Tensor mean_squared = Square(mean);
    const Tensor centred_squared = Square(in[0] - mean);
    const Tensor var = Reduce(ReduceOp::kAvg, centred_squared, 1);
    const Tensor padded_var = var + SettingOf(problem, "eps");

    // The mean's error moves a whole row. The mean is stored, and may be scaled before it is
    // subtracted. Partial sums wander even where the mean is 0, which Welford's steps do too.
    const Tensor of_mean = mean_squared * (2 * rounding.stage + long_sum) + var * long_sum;
    // One pass gets mean^2 wrong once in E[x^2] and twice in the square, and the root halves both.
    const Tensor cancellation =
        Map(BinaryOp::kMin, Square(mean_squared / padded_var) * ((1 + 2 * 2) * long_sum / 4),
            kMostCancellation * kMostCancellation);
    // The difference, the root, the quotient and the product with the weight may each be stored.
    const Tensor relative = cancellation + (4 * rounding.stage + long_sum);
    return Stored({Evaluate(problem, in),
                   (of_mean + centred_squared * relative) / padded_var * Square(in[1])},
                  rounding);
  }

  std::vector<Variant> Variants(const Problem& problem) const override {
    const auto with = [](const char* mistake) {
      return [mistake](Problem& changed, Inputs& /*in*/) { changed.settings[mistake] = 1; };
    };
    std::vector<Variant> variants = {
        {.cause = Cause::kWrongScale,
         .description = "the variance is divided by hidden - 1 and not by hidden",
         .before = with(kUnbiased),
         .suspects = {"hidden"}},
        {.cause = Cause::kWrongEpsilon,
         .description = "eps is added after the square root",
         .before = with(kEpsOutsideRoot)},
        {.description = "the mean is taken as 0, as in RMS norm",
         .before = with(kMeanIgnored),
         .suspects = {"x"}},
        {.description = "the mean is subtracted for the variance, but not for the output",
         .before = with(kMeanLeftIn),
         .suspects = {"x"}}};
    if (const int bias = problem.IndexOf("bias"); bias >= 0) {
      variants.push_back(
          {.description = "the bias is not added",
           .before = [bias](Problem& /*changed*/, Inputs& in) { in[bias] = in[bias] * 0; },
           .suspects = {"bias"}});
    }
    return variants;
  }
};

}  // namespace

const Operation& LayerNormOperation() {
  static const LayerNormOp kOperation;
  return kOperation;
}

}  // namespace heddle::ops
