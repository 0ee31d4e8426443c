#pragma once

// The syntax of --call, --arg, --out, --shape and --layout. Nothing here knows an operation;
// signature.h gives the names their meaning. Every parser throws UsageError, which shows the place.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "heddle/ops/problem.h"

namespace heddle::ops {

// `name[dims]:type:access=value%multiple<=cap`, where all but the name may be missing, and the
// marks may come in another order. In place of a name may stand a literal such as "0.5f", an
// expression, or "stride(a,b)"; `name` is then that text.
struct Term {
  std::string name;
  std::optional<DType> dtype;
  std::optional<double> value;
  bool is_truth_value = false;  // The value was written `true` or `false`.
  std::optional<int64_t> multiple;
  std::optional<int64_t> cap;
  std::optional<Expression> expression;
  std::vector<std::string> stride_of;
  std::vector<Expression> dims;
  Access access = Access::kIn;  // Or kInOut, or kScratch.
  bool is_masked = false;
  std::optional<IndexRange> range;

  std::string ToString() const;
  bool operator==(const Term&) const = default;
};

// Terms with commas between. Messages begin with `flag`.
std::vector<Term> ParseTerms(std::string_view list, std::string_view flag);

bool IsIdentifier(std::string_view text);

// A function with its arguments, as in "softmax(x, out, rows, cols%8)".
struct Prototype {
  std::string symbol;  // It may have namespaces and template arguments.
  std::vector<Term> terms;

  static Prototype Parse(std::string_view text);
  std::string ToString() const;
  bool operator==(const Prototype&) const = default;
};

// "batch,heads,seq,dim" for every tensor with those dims, or "w_gate=inter,hidden" for one.
struct DimOrder {
  std::string tensor;
  std::vector<std::string> dims;

  std::string ToString() const;
};

// Orders with semicolons between.
std::vector<DimOrder> ParseDimOrders(std::string_view list);

}  // namespace heddle::ops
