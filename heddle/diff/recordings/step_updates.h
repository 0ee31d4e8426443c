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

  // Whether the updates may have driven one of the module's vectors apart by more than rounding.
  bool HasLooseVector(const std::string& module) const { return loose_.contains(module); }

 private:
  // The largest so far, since an optimizer's state remembers.
  struct History {
    Noise noise;
    double error = 0;
    // For each replica, by how much the sums of its weights should differ after the latest update.
    std::vector<double> gaps;
  };

  std::optional<Finding> FindForeignWrite(const Step& actual, const ParameterPair& pair,
                                          double rounding, History& history) const;
  void AllowForDrift(const ParameterPair& pair, const Noise& noise);

  MomentComparer& comparer_;
  std::set<std::string> loose_;
  std::map<ParameterName, History> histories_;
};

}  // namespace heddle::diff
