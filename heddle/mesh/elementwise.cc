#include <cmath>

#include "heddle/kernels/copy.h"
#include "heddle/mesh/ops.h"
#include "heddle/mesh/rule.h"

namespace heddle {
namespace {

using Linearity = Rule::Linearity;
using Pieces = const std::vector<Tensor>&;

// For asking a kernel what type it would give.
Tensor EmptyLike(const DTensor& x) { return {LogicalGpu::Host(), {0}, x.dtype()}; }

// Terms that change type would no longer wrap as their sum does, and a sum of bools is an "or".
bool KeepsTerms(const DTensor& x, DType result) {
  return result != DType::kBool && (x.dtype() == result || (IsFloat(x.dtype()) && IsFloat(result) &&
                                                            SizeOf(result) > SizeOf(x.dtype())));
}

bool Shifts(BinaryOp op) { return op == BinaryOp::kAdd || op == BinaryOp::kSubtract; }

Rule OnOne(std::string_view name, const DTensor& x, bool linear) {
  const std::string letters = Letters(x.shape().size());
  return {name, {letters}, letters, linear ? Linearity::kInFirst : Linearity::kNone};
}

}  // namespace

DTensor Map(UnaryOp op, const DTensor& x, CallSite site) {
  return RunSharded(OnOne("Map", x, op == UnaryOp::kIdentity), {x}, x.shape(), site,
                    [&](int, Pieces in) { return Map(op, in[0]); });
}

DTensor Map(BinaryOp op, const DTensor& a, const DTensor& b, CallSite site) {
  const Shape shape = BroadcastShapes(a.shape(), b.shape());
  Rule rule{"Map",
            {BroadcastLetters(a.shape(), shape), BroadcastLetters(b.shape(), shape)},
            Letters(shape.size())};
  // A quotient is left out: a zero term over a zero would make NaN of an infinity.
  const DType result = Map(op, EmptyLike(a), EmptyLike(b)).dtype();
  if (KeepsTerms(a, result) && KeepsTerms(b, result)) {
    if (Shifts(op)) rule.linearity = Linearity::kJointly;
    if (op == BinaryOp::kMultiply) rule.linearity = Linearity::kInEach;
  }
  return RunSharded(rule, {a, b}, shape, site,
                    [&](int, Pieces in) { return Map(op, in[0], in[1]); });
}

DTensor Map(BinaryOp op, const DTensor& a, double b, CallSite site) {
  const bool scales = op == BinaryOp::kMultiply || (op == BinaryOp::kDivide && b != 0);
  const bool linear =
      (Shifts(op) || scales) && std::isfinite(b) && KeepsTerms(a, Map(op, EmptyLike(a), b).dtype());
  const std::vector<MeshAxis> summed = a.layout().AxesOf(Placement::Partial(ReduceOp::kSum));
  return RunSharded(OnOne("Map", a, linear), {a}, a.shape(), site, [&](int rank, Pieces in) {
    // Only one term of a sum takes the scalar.
    const bool spared = linear && Shifts(op) && !a.mesh().shape().IsFirstAlong(summed, rank);
    return Map(op, in[0], spared ? 0 : b);
  });
}

DTensor Cast(const DTensor& x, DType dtype, CallSite site) {
  if (x.dtype() == dtype) return x;
  return RunSharded(OnOne("Cast", x, KeepsTerms(x, dtype)), {x}, x.shape(), site,
                    [&](int, Pieces in) { return Cast(in[0], dtype); });
}

std::vector<double> ToValues(const DTensor& x, CallSite site) {
  return ToValues(x.Gather(LogicalGpu::Host(), site));
}

using internal::Located;

DTensor operator+(Located a, const DTensor& b) { return Map(BinaryOp::kAdd, a.tensor, b, a.site); }
DTensor operator-(Located a, const DTensor& b) {
  return Map(BinaryOp::kSubtract, a.tensor, b, a.site);
}
DTensor operator*(Located a, const DTensor& b) {
  return Map(BinaryOp::kMultiply, a.tensor, b, a.site);
}
DTensor operator/(Located a, const DTensor& b) {
  return Map(BinaryOp::kDivide, a.tensor, b, a.site);
}
DTensor operator+(Located a, double b) { return Map(BinaryOp::kAdd, a.tensor, b, a.site); }
DTensor operator*(Located a, double b) { return Map(BinaryOp::kMultiply, a.tensor, b, a.site); }

}  // namespace heddle
