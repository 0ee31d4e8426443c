#pragma once

// What two recordings that agree have left uncompared, and whether that rules out a pass.

#include <set>
#include <string>
#include <utility>

#include "heddle/compare/report.h"
#include "heddle/diff/recordings/recording.h"

namespace heddle::diff {

struct Coverage {
  using Parameter = std::pair<std::string, std::string>;  // Its module, and its own name.

  std::set<const Moment*> exits;   // Of the actual recording, with an output that was compared.
  std::set<Parameter> gradients;   // That were compared.
  std::set<Parameter> overflowed;  // With a gradient that held no finite number on either side.
  std::string all_nan;             // A module whose output is NaN or Inf throughout on both sides.
  std::set<std::string> unjoined;  // Modules with a tensor whose pieces fit no known layout.
  std::string unjoined_output;     // An outermost module whose pieces fit no known layout.
};

// A parameter that both runs have, and that only one of them gives a gradient.
std::optional<Finding> FindMissingGradient(const Recording& actual, const Recording& expected);

// The parameters whose expected gradients were not compared.
std::set<std::string> UncomparedGradients(const Recording& expected, const Coverage& coverage);

// Throws UsageError if too little was compared to call the runs equal.
void RequireCoverage(const Recording& actual, const Recording& expected, const Coverage& coverage);

}  // namespace heddle::diff
