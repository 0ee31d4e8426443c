// The gated MLP: out = (activation(x w_gate) * (x w_up)) w_down. Without w_down it ends at the
// gated product.

#include <cmath>

#include "heddle/kernels/matmul.h"
#include "heddle/ops/operation.h"

namespace heddle::ops {
namespace {

using Use = SweepShape::Use;

// No activation is steeper than GELU, near 1.4.
constexpr double kSteepestSlope = 1.13;
// Two results in bf16 may give a ratio that is off by this much.
constexpr double kErrorOfRatio = 0.02;

OperationSpec Spec() {
  return {
      .name = "gatemlp",
      .usual_call =
          Prototype::Parse("gatemlp(x, w_gate, w_up, w_down, out, tokens, hidden, inter)"),
      .roles = {{"x", {"tokens", "hidden"}},
                {"w_gate", {"hidden", "inter"}},
                {"w_up", {"hidden", "inter"}},
                {"w_down", {"inter", "hidden"}},
                {"out", {"tokens", "hidden"}}},
      .sizes = {{.name = "tokens", .axis = "token"},
                {.name = "hidden", .axis = "dim"},
                {.name = "inter", .axis = "dim"}},
      .aliases = {{"x", {"input", "in", "inp", "src"}},
                  {"w_gate", {"gate", "wg", "w1", "gateweight", "gateproj"}},
                  {"w_up", {"up", "wu", "w3", "upweight", "upproj"}},
                  {"w_down", {"down", "wd", "w2", "downweight", "downproj"}},
                  {"tokens",
                   {"m", "t", "n", "rows", "nrows", "numrows", "batch", "numtokens", "ntokens"}},
                  {"hidden",
                   {"k", "h", "d", "dim", "size", "cols", "ncols", "numcols", "dmodel",
                    "hiddensize", "hiddendim"}},
                  {"inter",
                   {"n", "i", "f", "dff", "ffn", "intermediate", "intermediatesize", "interdim"}}},
      .input_kinds = {"normal", "large", "offset"},
      // tokens, hidden, inter
      .sweep = {{{100, 72, 90}},
                {{21, 47, 37}, Use::kEveryInput},
                {{1, 1, 1}},
                {{2, 7, 3}},
                {{1, 65, 129}},
                {{17, 31, 33}},
                {{32, 64, 128}},
                {{33, 127, 63}},
                {{63, 33, 257}},
                {{129, 15, 65}},
                {{64, 256, 32}},
                {{261, 130, 17}},
                {{5, 1031, 67}, Use::kEveryInput},
                {{7, 19, 1033}},
                {{3, 4099, 9}, Use::kLongSum},
                {{3, 11, 8209}, Use::kLongSum},
                {{1024, 512, 1536}, Use::kFillsGpu},
                {{33600000, 64, 2}, Use::kHuge}},
      .reductions = {{"hidden", "x"}, {"inter", "w_down"}},
      .data_size = "tokens",
      .model_size = "inter"};
}

bool HasDown(const Problem& problem) { return problem.input_count() == 4; }

class GatedMlpOp final : public Operation {
 public:
  GatedMlpOp() : Operation(Spec()) {}

  Prototype CallWithInputs(int count) const override {
    if (count != 3) return spec().usual_call;
    return Prototype::Parse("gatemlp(x, w_gate, w_up, out, tokens, hidden, inter)");
  }

  std::vector<Role> RolesFor(const std::set<std::string>& named) const override {
    std::vector<Role> roles = spec().roles;
    if (named.contains("w_down")) return roles;
    return {roles[0], roles[1], roles[2], {"out", {"tokens", "inter"}}};
  }

  double Work(const Sizes& sizes) const override {
    return 6.0 * sizes.at("tokens") * sizes.at("hidden") * sizes.at("inter");
  }

  std::optional<double> Arithmetic(const Problem& problem) const override {
    return Work(problem.sizes) * (HasDown(problem) ? 1 : 2.0 / 3);
  }

  void ShapeInputs(const Problem& problem, std::string_view kind, Inputs& draws) const override {
    for (int weight = 1; weight < problem.input_count(); ++weight) {
      if (!IsFloat(problem.roles[weight].dtype)) continue;
      const auto rows = static_cast<double>(draws[weight].size(0));
      // With an offset, terms share a sign, so a sum that is kept in too few bits stalls.
      draws[weight] = kind == "offset" ? (draws[weight] + 1) * (1 / rows)
                                       : draws[weight] * (1 / std::sqrt(rows));
    }
    if (kind == "offset") draws[0] = draws[0] + 1;
    if (kind == "doubled_up") draws[2] = draws[2] * 2;
    // Gates beyond 88 overflow a careless exponential, but f16 must still hold the gated product.
    const bool narrow =
        problem.precision.dtype == DType::kF16 || problem.output().dtype == DType::kF16;
    if (kind == "large" && IsFloat(problem.roles[0].dtype)) draws[0] = draws[0] * kLargeInputs;
    if (kind == "large" && narrow) draws[2] = draws[2] * (1 / kLargeInputs);
  }

  std::string TorchBody(const Problem& problem) const override {
    const std::map<UnaryOp, std::string> gates{
        {UnaryOp::kSilu, "F.silu(x @ w_gate)"},
        {UnaryOp::kGelu, "F.gelu(x @ w_gate)"},
        {UnaryOp::kGeluTanh, "F.gelu(x @ w_gate, approximate='tanh')"},
        {UnaryOp::kRelu, "F.relu(x @ w_gate)"}};
    return "return (" + gates.at(problem.activation) + " * (x @ w_up))" +
           (HasDown(problem) ? " @ w_down" : "");
  }

  Tensor Evaluate(const Problem& problem, const Inputs& in) const override {
    const Tensor gated = GatedProduct(in[0], in[1], in[2], problem.activation);
    return HasDown(problem) ? Matmul(gated, in[3]) : gated;
  }

  Estimate Expect(const Problem& problem, const Inputs& in,
                  const Rounding& rounding) const override {
    const Estimate gate = Product(in[0], nullptr, in[1], rounding);
    const Estimate up = Product(in[0], nullptr, in[2], rounding);
    const Estimate active = Stored(
        {Map(problem.activation, gate.value), gate.variance * (kSteepestSlope * kSteepestSlope)},
        rounding);
    Estimate gated =
        Stored({active.value * up.value, active.variance * (Square(up.value) + up.variance) +
                                             up.variance * Square(active.value)},
               rounding);
    return HasDown(problem) ? Product(gated.value, &gated.variance, in[3], rounding) : gated;
  }

  std::vector<Variant> Variants(const Problem& /*problem*/) const override {
    const std::vector<std::string> weights{"w_gate", "w_up"};
    std::vector<Variant> variants{
        {Cause::kGateUpSwapped, "the activation is applied to the up branch and not to the gate",
         [](Problem&, Inputs& in) { std::swap(in[1], in[2]); }, nullptr, weights},
        {Cause::kWrongActivation,
         "the activation is mirrored, as by a wrong sign in its exponential",
         [](Problem&, Inputs& in) {
           in[1] = in[1] * -1;
           in[2] = in[2] * -1;
         },
         nullptr,
         {}}};
    for (const auto& other : {std::pair{UnaryOp::kIdentity, "left out"},
                              {UnaryOp::kSigmoid, "a sigmoid"},
                              {UnaryOp::kRelu, "ReLU"},
                              {UnaryOp::kSilu, "SiLU"},
                              {UnaryOp::kGelu, "GELU (--activation gelu)"},
                              {UnaryOp::kGeluTanh, "GELU by tanh (--activation gelu_tanh)"}}) {
      variants.push_back({Cause::kWrongActivation,
                          std::string("the activation is ") + other.second,
                          [op = other.first](Problem& p, Inputs&) { p.activation = op; },
                          nullptr,
                          {}});
    }
    return variants;
  }

  std::optional<Explanation> Probe(Experiments& experiments) const override {
    if (experiments.kind() == "large") {
      const auto large = experiments.Try("large");
      if (!large || !large->not_finite || !experiments.Passes("normal")) return std::nullopt;
      return Explanation{
          .cause = Cause::kActivationOverflow,
          .detail = "It is right for small gate values, and not finite for large ones.",
          .inputs_to_avoid = {"large"}};
    }
    // With one token and sums of one term, nothing but the activation is left to go wrong.
    const Sizes single{{"tokens", 1}, {"hidden", 1}, {"inter", 1}};
    const auto plain = experiments.Try("normal", single);
    const auto doubled = experiments.Try("doubled_up", single);
    if (!plain || !doubled || plain->passed ||
        !(std::abs(doubled->values[0] / plain->values[0] - 2) < kErrorOfRatio))
      return std::nullopt;
    return Explanation{.cause = Cause::kWrongActivation,
                       .detail =
                           "It is wrong even when every size is 1, and there it is in proportion "
                           "to w_up: the gate's function is another."};
  }
};

}  // namespace

const Operation& GatedMlpOperation() {
  static const GatedMlpOp kOperation;
  return kOperation;
}

}  // namespace heddle::ops
