#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "heddle/compare/cause.h"
#include "heddle/ops/problem.h"

namespace heddle::ops {

// A known-wrong way to compute an operation: the reference, with something done to the problem and
// its f64 inputs before, or to the result after. Variants compose.
struct Variant {
  Cause cause = Cause::kUnknown;
  std::string description;  // Completes "The output is what results if ...".
  std::function<void(Problem&, Inputs&)> before;
  std::function<Tensor(const Problem&, const Tensor&)> after;
  std::vector<std::string> suspects;  // The tensors and sizes involved.
};

// A confirmed cause, and how to look past it for another.
struct Explanation {
  Cause cause = Cause::kUnknown;
  std::string detail;
  std::vector<std::string> suspects;
  std::optional<Variant> variant;
  std::vector<std::string> inputs_to_avoid;
  Sizes multiples;
  Sizes caps;
};

// How an operation questions a failing kernel.
class Experiments {
 public:
  struct Seen {
    bool passed = false;
    bool not_finite = false;
    std::vector<double> values;
  };

  virtual ~Experiments() = default;

  // The kind of input that it failed on.
  virtual const std::string& kind() const = 0;
  // Runs it on new inputs, the same draws each time, at the failing shape with `changes`. Nothing
  // if it crashes or its call does not allow that shape.
  virtual std::optional<Seen> Try(const std::string& kind, const Sizes& changes = {}) = 0;

  bool Passes(const std::string& kind) {
    const auto seen = Try(kind);
    return seen && seen->passed;
  }
};

// A value for each index, shaped to broadcast along `dim` of `like`.
Tensor AlongDim(const Tensor& like, int dim, const std::function<double(int64_t)>& value_at);

}  // namespace heddle::ops
