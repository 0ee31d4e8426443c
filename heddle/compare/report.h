// Public.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "heddle/compare/cause.h"
#include "heddle/compare/region.h"
#include "heddle/report/style.h"

namespace heddle {

// Sizes by name, in the order in which reports list them.
using NamedSizes = std::vector<std::pair<std::string, int64_t>>;

// One fault that a comparison has found, with its evidence.
struct Finding {
  Cause cause = Cause::kUnknown;
  std::string summary;  // What was seen.
  std::string detail;   // Why the cause is named, or what is known without one.
  NamedSizes shape;
  std::string inputs;  // For `check`, their kind.
  Region bad;
  std::string rerun;          // For `check`, a command that shows it again.
  NamedSizes smallest_shape;  // Of one rank; empty if not sought.
  bool only_when_sharded = false;
  std::string tensor;  // For `diff`, its name.
  std::string module;  // For `diff` of recordings, the one to blame.
  // For `diff` of recordings: the step, from 1, and what differs in it, such as "gradient_norm".
  int step = 0;
  std::string quantity;
  std::string output;  // For `check`, the result that is wrong, such as "out" or "grad of x".
};

// What the reports of `check` and `diff` have in common.
struct ComparisonReport {
  // What was compared and how, as names and values: kernel, op, dtype, device and so on.
  std::vector<std::pair<std::string, std::string>> subject;
  std::vector<Finding> findings;
  int64_t trials = 0;  // For `diff`, the tensors that were compared.
  // The largest error of a passing element, as a part of its tolerance.
  double closest_call = 0;
  std::vector<std::string> tried;
  std::vector<std::string> not_tried;

  bool passed() const { return findings.empty(); }
};

std::string ToText(const ComparisonReport& report, const Style& style = Style());

}  // namespace heddle
