// out = a b.

#include "heddle/kernels/matmul.h"

#include <cmath>

#include "heddle/ops/operation.h"

namespace heddle::ops {
namespace {

using Use = SweepShape::Use;

class MatmulOp final : public Operation {
 public:
  MatmulOp()
      : Operation({.name = "matmul",
                   .usual_call = Prototype::Parse("matmul(a, b, out, m, n, k)"),
                   .roles = {{"a", {"m", "k"}}, {"b", {"k", "n"}}, {"out", {"m", "n"}}},
                   .sizes = {{.name = "m", .axis = "token"},
                             {.name = "n", .axis = "dim"},
                             {.name = "k", .axis = "dim"}},
                   .input_kinds = {"normal", "offset"},
                   .sweep = {{{100, 90, 75}},
                             {{21, 47, 37}, Use::kEveryInput},
                             {{1, 1, 1}},
                             {{2, 7, 3}},
                             {{1, 65, 129}},
                             {{17, 31, 33}},
                             {{64, 128, 256}},
                             {{129, 15, 63}},
                             {{33, 257, 16}},
                             {{261, 130, 17}},
                             {{5, 9, 1031}, Use::kEveryInput},
                             {{3, 11, 8209}, Use::kLongSum},
                             {{1024, 1536, 512}, Use::kFillsGpu},
                             {{33600000, 64, 3}, Use::kHuge}},
                   .reductions = {{"k", "a"}},
                   .data_size = "m",
                   .model_size = "k"}) {}

  double Work(const Sizes& sizes) const override {
    return 2.0 * sizes.at("m") * sizes.at("n") * sizes.at("k");
  }

  std::optional<double> Arithmetic(const Problem& problem) const override {
    return Work(problem.sizes);
  }

  void ShapeInputs(const Problem& problem, std::string_view kind, Inputs& draws) const override {
    if (kind == "offset") draws = {draws[0] + 1, draws[1] + 1};
    if (IsFloat(problem.roles[1].dtype))
      draws[1] = draws[1] * (1 / std::sqrt(static_cast<double>(problem.size("k"))));
  }

  std::string TorchBody(const Problem& /*problem*/) const override { return "return a @ b"; }

  Tensor Evaluate(const Problem& /*problem*/, const Inputs& in) const override {
    return Matmul(in[0], in[1]);
  }

  Estimate Expect(const Problem& /*problem*/, const Inputs& in,
                  const Rounding& rounding) const override {
    return Product(in[0], nullptr, in[1], rounding);
  }
};

}  // namespace

const Operation& MatmulOperation() {
  static const MatmulOp kOperation;
  return kOperation;
}

}  // namespace heddle::ops
