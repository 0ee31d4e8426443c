#pragma once

#include "heddle/diff/recordings/step_updates.h"

namespace heddle::diff {

// Judges the optimizer's steps of two recordings in order: gradients, their norm, settings,
// updates.
class StepJudge {
 public:
  StepJudge(MomentComparer& comparer, DiffReport& report);

  bool has_next() const { return next_ < count_; }
  // In the actual run's own count.
  int next_number() const;
  GradientVerdict JudgeNext();
  // Whether a loss scaler has skipped the latest step, whose backward pass then shows nothing.
  bool was_skipped() const { return was_skipped_; }
  // Set if it did so in one run alone: why the rest cannot be compared.
  const std::string& lone_skip() const { return lone_skip_; }
  bool HasLooseVector(const std::string& module) const { return updates_.HasLooseVector(module); }

  // If the runs did not start from the same weights of `module`, or with "" of any module, that
  // becomes the finding's cause.
  void BlameStartingWeights(const std::string& module, Finding& finding);

  // Adds to `tried` and `not_tried`.
  void DescribeCoverage() const;

 private:
  // Runs that rounding has driven apart still have gradients and updates of the same size.
  struct Streak {
    int length = 0;
    bool is_larger = false;
  };

  std::optional<Finding> JudgeSkips(const Step& actual, const Step& expected);
  std::optional<Finding> JudgeParted(const Step& actual, const std::vector<ParameterPair>& pairs);

  MomentComparer& comparer_;
  DiffReport& report_;
  Aliases aliases_;
  Step actual_start_;
  Step expected_start_;
  std::set<ParameterName> reordered_;  // Their sums cannot be compared.
  StepGradientJudge gradients_;
  UpdateJudge updates_;
  size_t count_;
  size_t next_ = 0;
  int parted_at_ = 0;  // The step from which they have parted, or 0.
  bool is_in_doubt_ = false;
  bool was_skipped_ = false;
  int skipped_ = 0;
  std::string lone_skip_;
  std::map<std::string, Streak> streaks_;
};

}  // namespace heddle::diff
