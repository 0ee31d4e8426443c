// Public.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "heddle/compare/report.h"

namespace heddle {

// The speed of a kernel at one shape, for --time. Times are medians, in seconds.
struct Timing {
  NamedSizes shape;
  bool with_backward = false;  // Then it covers the forward and the backward pass.
  // The size in which it differs from the main shape, if it was timed in the search for cliffs.
  std::string varied;
  double seconds = 0;
  double noise = 0;  // Half the distance between the quartiles of the calls, over the median.
  int calls = 0;

  std::string baseline;  // The fastest at hand, or empty.
  std::optional<double> baseline_seconds;

  double operations = 0;  // In products of matrices.
  double bytes = 0;       // With each input read once, and each result written once.
  double limit_seconds = 0;
  bool is_bound_by_arithmetic = false;  // Otherwise by memory.
  bool is_suspect = false;              // It beats the limit.
};

// A size at which a kernel's rate is far below that at a neighbouring one.
struct Cliff {
  std::string size;
  int64_t value = 0;
  int64_t neighbour = 0;
  double share = 0;  // Of the neighbour's rate.
  bool with_backward = false;
};

struct Speed {
  std::vector<Timing> timing;  // The forward pass at the main shape is the first.
  std::vector<Cliff> cliffs;
  std::vector<std::string> rates;    // In words, what the limits rest on.
  std::vector<std::string> fastest;  // For --vary, the values that all of this is for.
};

}  // namespace heddle
