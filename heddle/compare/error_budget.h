#pragma once

#include <optional>

#include "heddle/compare/distance.h"
#include "heddle/compare/precision.h"

namespace heddle::compare {

// How far two correct runs of a model may lie apart at each module. Rounding errors grow with
// depth, so the limit follows the errors that were accepted earlier in the run.
class ErrorBudget {
 public:
  // `rtol` is the user's own limit, which replaces the rule.
  explicit ErrorBudget(std::optional<double> rtol) : rtol_(rtol) {}

  // Notes arithmetic that either run uses.
  void AllowFor(const Precision& precision);
  // Notes the types of a tensor. Returns `limit`, widened if they are the coarsest so far.
  Distance Widen(Distance limit, DType actual, DType expected);
  // Notes an error that has been taken for rounding.
  void Accept(const Distance& error) { accepted_ = Larger(accepted_, error); }

  // For the output of a module, into which an error of `entering` has gone.
  Distance LimitOfOutput(const Distance& entering) const;
  // Whether a module has scaled `output`, by more than rounding and what went in explain.
  bool IsScaled(const Distance& output, const Distance& entering) const;
  // For a tensor that any earlier error may have reached, such as a gradient.
  Distance LimitAfterAll() const { return LimitOfOutput(accepted_); }
  // Whether the updates' rounding can explain this difference between two runs' weights.
  bool ExplainsDrift(const Distance& drift) const;

  // Allows for the errors of a deep model, where its modules cannot be compared.
  void AssumeDepth();

  // What one module's own roundings may add.
  double rounding() const { return per_module_; }
  // The largest error that has been accepted.
  const Distance& accepted() const { return accepted_; }

  // Weights that differ by more are other weights, whatever their type.
  static constexpr Distance kMostDrift{0.05, 0.2};

 private:
  std::optional<double> rtol_;
  double per_module_ = 0;
  Distance accepted_;
};

}  // namespace heddle::compare
