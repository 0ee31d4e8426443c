#pragma once

#include <optional>
#include <set>

#include "heddle/compare/error_budget.h"
#include "heddle/diff/recordings/blame.h"
#include "heddle/diff/recordings/coverage.h"
#include "heddle/diff/request.h"

namespace heddle::diff {

struct MomentResult {
  compare::Distance distance;
  compare::Distance limit;  // As widened for the types of its tensors.
  std::optional<Disagreement> bad;
  bool is_unreduced = false;
  std::optional<Disagreement> most_biased;
};

// Compares single moments of two recordings, and keeps count of what has been compared. It blames
// nothing: that needs the order of the moments.
class MomentComparer {
 public:
  // It adds the tensors and the closest call to `report`. Throws UsageError.
  MomentComparer(const Request& request, Logs actual, Logs expected, DiffReport& report,
                 Progress& progress);

  const Recording& actual() const { return actual_; }
  const Recording& expected() const { return expected_; }
  const Blamer& blamer() const { return blamer_; }
  compare::ErrorBudget& budget() { return budget_; }
  Joiner& joiner() { return joiner_; }
  Coverage& coverage() { return coverage_; }
  const Coverage& coverage() const { return coverage_; }
  bool has_own_tolerance() const { return has_own_tolerance_; }
  // Whether both runs have steps, whose gradients then settle what the modules leave open.
  bool has_steps() const { return has_steps_; }

  void NoteClosestCall(double share) {
    report_.closest_call = std::max(report_.closest_call, share);
  }
  // Widens the budget for every type that either run's modules have.
  void AllowForAllTypes();

  // `moment` is of the actual recording, and has a partner in the expected one. Stops at its first
  // tensor that disagrees.
  MomentResult Compare(const Moment& moment, compare::Distance limit, Joiner::Aim aim = {});

  // Updates round too, so after a step the weights bring an error of their own.
  compare::Distance DriftOfWeights(const Moment& entry);

  // For the report: `found` with each rank's own term in the place of their sum. The actual values
  // are divided by `factor`.
  Disagreement WithTerms(Disagreement found, double factor);

 private:
  void NoteCoverage(const Moment& moment, const Tensor& expected);

  DiffReport& report_;
  Progress& progress_;
  const Recording expected_;
  const Recording actual_;
  bool has_own_tolerance_;
  bool has_steps_;
  Joiner joiner_;
  Blamer blamer_;
  compare::ErrorBudget budget_;
  Coverage coverage_;
};

}  // namespace heddle::diff
