// Public.
#pragma once

// The kernels' operations on DTensors of one mesh, whatever their placements. Each gives the value
// that it would on one device, within rounding. It works out the result's placement, and first
// redistributes those operands that need it.
//
// A Partial stays one through what is linear in it and keeps its type: sums and differences,
// products, sums and means along a dim, and a widening cast. Anything else reduces it first.

#include <vector>

#include "heddle/kernels/attention.h"
#include "heddle/kernels/elementwise.h"
#include "heddle/mesh/dtensor.h"

namespace heddle {

[[nodiscard]] DTensor Map(UnaryOp op, const DTensor& x, CallSite site = CallSite::Here());
[[nodiscard]] DTensor Map(BinaryOp op, const DTensor& a, const DTensor& b,
                          CallSite site = CallSite::Here());
[[nodiscard]] DTensor Map(BinaryOp op, const DTensor& a, double b,
                          CallSite site = CallSite::Here());
[[nodiscard]] DTensor Cast(const DTensor& x, DType dtype, CallSite site = CallSite::Here());

// Along a sharded dim the result is Partial, except that sums of 16-bit floats are finished at
// once, in fp32.
[[nodiscard]] DTensor Reduce(ReduceOp op, const DTensor& x, int dim,
                             CallSite site = CallSite::Here());
[[nodiscard]] DTensor Reduce(ReduceOp op, const DTensor& x, CallSite site = CallSite::Here());

// Along a sharded dim these exchange one or two numbers for each row, and never the row.
[[nodiscard]] DTensor Softmax(const DTensor& x, int dim = -1, CallSite site = CallSite::Here());
[[nodiscard]] DTensor RmsNorm(const DTensor& x, const DTensor& weight, double epsilon = 1e-6,
                              CallSite site = CallSite::Here());

// Where the inner dim is sharded the result is Partial.
[[nodiscard]] DTensor Matmul(const DTensor& a, const DTensor& b, CallSite site = CallSite::Here());
[[nodiscard]] DTensor GatedMlp(const DTensor& x, const DTensor& w_gate, const DTensor& w_up,
                               const DTensor& w_down, UnaryOp activation = UnaryOp::kSilu,
                               CallSite site = CallSite::Here());

// Splits batch, heads or queries. Keys and values are gathered along their tokens, and along their
// heads where a rank lacks one that its queries use.
[[nodiscard]] DTensor Attention(const DTensor& q, const DTensor& k, const DTensor& v,
                                const AttentionOptions& options = {},
                                CallSite site = CallSite::Here());

// The whole value in row-major order, with Partials reduced. Blocks.
std::vector<double> ToValues(const DTensor& x, CallSite site = CallSite::Here());

namespace internal {

// An operator has no room for a CallSite, so the conversion of its left operand notes one.
struct Located {
  Located(const DTensor& operand, CallSite where = CallSite::Here())
      : tensor(operand), site(where) {}
  const DTensor& tensor;
  CallSite site;
};

}  // namespace internal

DTensor operator+(internal::Located a, const DTensor& b);
DTensor operator-(internal::Located a, const DTensor& b);
DTensor operator*(internal::Located a, const DTensor& b);
DTensor operator/(internal::Located a, const DTensor& b);
DTensor operator+(internal::Located a, double b);
DTensor operator*(internal::Located a, double b);

}  // namespace heddle
