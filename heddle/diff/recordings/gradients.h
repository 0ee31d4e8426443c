#pragma once

#include <optional>

#include "heddle/diff/recordings/comparer.h"

namespace heddle::diff {

// Judges the backward passes of two recordings, a moment at a time, and adds to `report`.
class GradientJudge {
 public:
  GradientJudge(MomentComparer& comparer, DiffReport& report)
      : comparer_(comparer), report_(report) {}

  void JudgeActivation(const Moment& moment);
  void JudgeParameters(const Moment& moment);

  // A reduction has added up whatever was a partial sum.
  void NoteReduction() { unreduced_ = nullptr; }
  // Reports a partial sum that no reduction has followed.
  void EndPass();

  bool has_seen_gradients() const { return has_seen_gradients_; }

 private:
  // Sets `factor_` if a number of data-parallel ranks explains why `result` disagrees.
  MomentResult TryBatchSplits(const Moment& moment, const compare::Distance& limit,
                              MomentResult result);
  Disagreement TermsOf(const Moment& moment, const compare::Distance& limit);
  void AddMissingReduction(Finding finding);

  MomentComparer& comparer_;
  DiffReport& report_;
  double factor_ = 1;  // Of the actual gradients over the expected ones.
  const Moment* unreduced_ = nullptr;
  bool has_seen_gradients_ = false;
  bool has_only_parameter_findings_ = false;
};

}  // namespace heddle::diff
