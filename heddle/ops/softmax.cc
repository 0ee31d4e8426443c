// out = exp(x) / sum(exp(x)), along each row.

#include "heddle/kernels/copy.h"
#include "heddle/kernels/reduce.h"
#include "heddle/ops/logits.h"
#include "heddle/ops/operation.h"
#include "heddle/ops/rows.h"

namespace heddle::ops {
namespace {

class SoftmaxOp final : public Operation {
 public:
  SoftmaxOp()
      : Operation({.name = "softmax",
                   .usual_call = Prototype::Parse("softmax(x, out, rows, cols)"),
                   .roles = {{"x", {"rows", "cols"}}, {"out", {"rows", "cols"}}},
                   .sizes = {{.name = "rows", .axis = "token"}, {.name = "cols", .axis = "dim"}},
                   .aliases = {{"x", {"input", "in", "inp", "src"}},
                               {"rows", {"m", "nrows", "numrows"}},
                               {"cols", {"n", "ncols", "numcols", "columns"}}},
                   .input_kinds = {"normal", "large", "shifted", "negative", "very_negative",
                                   "positive", "masked"},
                   .sweep = SweepOfRows(32771),
                   .reductions = {{"cols", ""}},
                   .data_size = "rows",
                   .has_own_kernel = false,
                   .vocabularies = {"cols"}}) {}

  double Work(const Sizes& sizes) const override {
    return 100.0 * sizes.at("rows") * sizes.at("cols");
  }

  void ShapeInputs(const Problem& /*problem*/, std::string_view kind,
                   Inputs& draws) const override {
    const std::map<std::string_view, double> shifts{{"shifted", kShiftedLogit},
                                                    {"negative", -kExtremeLogit},
                                                    {"very_negative", kVeryNegativeLogit},
                                                    {"positive", kExtremeLogit}};
    if (kind == "large") draws[0] = draws[0] * kLargeInputs;
    if (kind == "masked") draws[0] = WithMasks(draws[0]);
    if (shifts.contains(kind)) draws[0] = draws[0] + shifts.at(kind);
  }

  std::string TorchBody(const Problem& /*problem*/) const override {
    return "return x.softmax(-1)";
  }

  Tensor Evaluate(const Problem& /*problem*/, const Inputs& in) const override {
    const Tensor x = Cast(in[0], in[0].dtype() == DType::kF64 ? DType::kF64 : DType::kF32);
    const Tensor weights = Map(UnaryOp::kExp, x - Reduce(ReduceOp::kMax, x, 1));
    return weights / Reduce(ReduceOp::kSum, in.size() > 1 ? weights * in[1] : weights, 1);
  }

  // A kernel may store x - max, or scale x for a base-2 exponential in fp32.
  Estimate Expect(const Problem& problem, const Inputs& in,
                  const Rounding& rounding) const override {
    const Tensor out = Evaluate(problem, in);
    const Tensor relative =
        (Square(compare::FinitePart(in[0] - Reduce(ReduceOp::kMax, in[0], 1))) + 3) *
            rounding.stage +
        (Square(compare::FinitePart(in[0])) + static_cast<double>(problem.size("cols"))) *
            rounding.sum;
    // A row that is masked throughout has no result.
    const Tensor squares = Square(compare::FinitePart(out));
    const Tensor of_weights = squares * relative;
    return Stored({out, of_weights + squares * Reduce(ReduceOp::kSum, of_weights, 1)}, rounding);
  }

  std::optional<Explanation> Probe(Experiments& experiments) const override {
    return ExplainExtremeLogits(experiments);
  }
};

}  // namespace

const Operation& SoftmaxOperation() {
  static const SoftmaxOp kOperation;
  return kOperation;
}

}  // namespace heddle::ops
