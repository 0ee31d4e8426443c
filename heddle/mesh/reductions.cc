#include <fmt/format.h>

#include <utility>

#include "heddle/kernels/normalise.h"
#include "heddle/kernels/operands.h"
#include "heddle/kernels/reduce.h"
#include "heddle/mesh/ops.h"
#include "heddle/mesh/rule.h"

namespace heddle {
namespace {

using Pieces = const std::vector<Tensor>&;

bool IsSplit(const DTensor& x, int dim) {
  return !x.layout().AxesOf(Placement::Shard(dim)).empty();
}

DTensor Widened(const DTensor& x, CallSite site) {
  return Is16BitFloat(x.dtype()) ? Cast(x, DType::kF32, site) : x;
}

std::string LettersBut(const DTensor& x, int dim) {
  std::string letters = Letters(x.shape().size());
  letters[dim] = Rule::kWhole;
  return letters;
}

}  // namespace

DTensor Reduce(ReduceOp op, const DTensor& x, int dim, CallSite site) {
  RequireReducible("Reduce", op, x.dtype());
  dim = NormalizeDim(dim, x.shape());
  Shape shape = x.shape();
  const auto length = static_cast<double>(std::exchange(shape[dim], 1));
  if (length == 0 && op != ReduceOp::kSum)
    throw UsageError(fmt::format("Reduce: dim {} of {} is empty, so it has no {}", dim,
                                 FormatShape(x.shape()), Name(op)));
  const ReduceOp step = op == ReduceOp::kAvg ? ReduceOp::kSum : op;
  const bool split = IsSplit(x, dim);
  if (split && step == ReduceOp::kSum && Is16BitFloat(x.dtype()))
    return Cast(Reduce(op, Widened(x, site), dim, site), x.dtype(), site);

  const Rule rule{
      "Reduce", {Letters(shape.size())}, LettersBut(x, dim), Rule::Linearity::kInFirst, step};
  return RunSharded(rule, {x}, shape, site, [&](int, Pieces in) {
    if (in[0].size(dim) == 0) {
      Shape one = in[0].shape();
      one[dim] = 1;
      return Full(in[0].gpu(), one, x.dtype(), IdentityOf(step, x.dtype()));
    }
    // A rank's share of a mean counts the whole length, however much of it the rank holds.
    if (split && op == ReduceOp::kAvg)
      return Map(BinaryOp::kDivide, Reduce(step, in[0], dim), length);
    return Reduce(op, in[0], dim);
  });
}

DTensor Reduce(ReduceOp op, const DTensor& x, CallSite site) {
  RequireReducible("Reduce", op, x.dtype());
  DTensor reduced = Commute(op, ReduceOp::kSum) ? Widened(x, site) : x;
  for (int dim = static_cast<int>(x.shape().size()) - 1; dim >= 0; --dim)
    reduced = Reduce(op, reduced, dim, site);
  return Cast(reduced, x.dtype(), site).Reshape({}, site);
}

DTensor Softmax(const DTensor& x, int dim, CallSite site) {
  const internal::CallScope scope(site);
  RequireOneFloatType("Softmax", {&x.local(0)});
  dim = NormalizeDim(dim, x.shape());
  if (!IsSplit(x, dim) || x.shape()[dim] == 0) {
    return RunSharded({"Softmax", {LettersBut(x, dim)}, LettersBut(x, dim)}, {x}, x.shape(), site,
                      [&](int, Pieces in) { return Softmax(in[0], dim); });
  }
  const DTensor wide = Widened(Resolved(x, site), site);
  const DTensor weights =
      Map(UnaryOp::kExp, wide - Resolved(Reduce(ReduceOp::kMax, wide, dim), site));
  return Cast(weights / Resolved(Reduce(ReduceOp::kSum, weights, dim), site), x.dtype());
}

DTensor RmsNorm(const DTensor& x, const DTensor& weight, double epsilon, CallSite site) {
  const internal::CallScope scope(site);
  RequireOneFloatType("RmsNorm", {&x.local(0), &weight.local(0)});
  RequireNormShapes(x.shape(), weight.shape());
  const int dim = NormalizeDim(-1, x.shape());
  if (!IsSplit(x, dim) || x.shape()[dim] == 0) {
    return RunSharded({"RmsNorm", {LettersBut(x, dim), {Rule::kWhole}}, LettersBut(x, dim)},
                      {x, weight}, x.shape(), site,
                      [&](int, Pieces in) { return RmsNorm(in[0], in[1], epsilon); });
  }
  const DTensor wide = Widened(Resolved(x, site), site);
  const DTensor mean_square = Reduce(ReduceOp::kAvg, Map(UnaryOp::kSquare, wide), dim);
  return Cast(wide / Map(UnaryOp::kSqrt, mean_square + epsilon) * Resolved(weight, site),
              x.dtype());
}

}  // namespace heddle
