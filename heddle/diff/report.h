// Public.
#pragma once

#include <string>
#include <vector>

#include "heddle/compare/report.h"

namespace heddle {

struct DiffReport : ComparisonReport {
  // For recordings: the relative error of each module's output, in order of time.
  struct Depth {
    std::string module;
    double error = 0;
    double limit = 0;  // What rounding may explain.
  };
  std::vector<Depth> depths;

  // For recordings: each step that was compared. What a run lacks is NaN.
  struct StepFigures {
    double loss, gradient_norm, learning_rate;
  };
  std::vector<std::pair<StepFigures, StepFigures>> steps;  // The actual run's, and the other's.
};

std::string ToJson(const DiffReport& report);
// One page that needs no other file.
std::string ToHtml(const DiffReport& report);

}  // namespace heddle
