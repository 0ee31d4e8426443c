#pragma once

#include "heddle/diff/recordings/comparer.h"
#include "heddle/diff/recordings/scales.h"

namespace heddle::diff {

// How well a parameter's gradient is determined, which bounds the error of its update.
struct Noise {
  double error = 0;  // Over the gradient's own norm.
  double share = 0;  // Of the elements that are mostly rounding, to which Adam gives a full step.
};

struct GradientVerdict {
  std::vector<Finding> findings;
  int compared = 0;                 // Parameters.
  bool agree_but_for_scale = true;  // If so, the backward pass itself is right.
  bool is_in_doubt =
      false;  // A gradient is far off, and the next steps must show whether it lasts.
  std::map<ParameterName, Noise> noise;
  double typical_error = 0;  // The median over the parameters.
};

// Judges the parameters' gradients and their norm, a step at a time.
class StepGradientJudge {
 public:
  StepGradientJudge(MomentComparer& comparer, const Step& actual_start, const Step& expected_start)
      : comparer_(comparer), actual_start_(actual_start), expected_start_(expected_start) {}

  GradientVerdict Judge(const Step& actual, const Step& expected,
                        const std::vector<ParameterPair>& pairs);

 private:
  struct Match;
  // Whether pieces in the same place may be the terms of a sum.
  enum class Terms : uint8_t { kApart, kAdded };

  Match Compare(const ParameterPair& pair, double factor, Terms terms);
  bool IsLayoutUnknown(const ParameterName& name);
  std::optional<Finding> JudgeClipping(const Scales& scales,
                                       const std::vector<ParameterPair>& pairs);
  std::optional<Factors> FitRanks(const std::vector<Match>& matches) const;
  void BlameParameters(const Step& actual, const std::vector<ParameterPair>& pairs, double factor,
                       GradientVerdict& verdict);
  void SetLimits(bool has_wholes);
  void KeepOnlyLasting(const std::vector<ParameterPair>& pairs, const std::vector<Match>& matches,
                       GradientVerdict& verdict);

  MomentComparer& comparer_;
  const Step& actual_start_;
  const Step& expected_start_;
  int steps_ = 0;
  compare::Distance limit_;
  double slack_ = 0;  // Of a factor that all gradients share.
  // The largest that have been taken for rounding.
  double accepted_error_ = 0;
  double accepted_factor_ = 0;
  // For each parameter that has been far off in the latest steps, in how many, and the first
  // finding.
  std::map<ParameterName, std::pair<size_t, std::vector<Finding>>> suspects_;
};

}  // namespace heddle::diff
