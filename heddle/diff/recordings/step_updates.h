#pragma once

#include "heddle/diff/recordings/step_gradients.h"

namespace heddle::diff {

// A learning rate or another of the optimizer's numbers that differs.
std::optional<Finding> JudgeSettings(const Step& actual, const std::vector<ParameterPair>& pairs,
                                     int ranks);

// Judges what the steps do to the weights, once their gradients and settings agree.
class UpdateJudge {
 public:
  explicit UpdateJudge(MomentComparer& comparer) : comparer_(comparer) {}

  std::optional<Finding> Judge(const Step& actual, const std::vector<ParameterPair>& pairs,
                               const std::map<ParameterName, Noise>& noise);

 private:
  // The largest so far, since an optimizer's state remembers.
  struct History {
    Noise noise;
    double error = 0;
  };

  MomentComparer& comparer_;
  std::map<ParameterName, History> histories_;
};

}  // namespace heddle::diff
