// Public.
#pragma once

#include <string>
#include <vector>

#include "heddle/check/options.h"
#include "heddle/check/report.h"
#include "heddle/report/progress.h"

namespace heddle {

// The flags of `heddle fix`; docs/fix.md explains them.
struct FixOptions {
  CheckOptions check;
  Path output;            // Written only with a source that passes. May be empty.
  bool in_place = false;  // Replace the kernel's own file.
  double budget = 300;    // Seconds.
};

struct FixReport {
  struct Line {
    int64_t number = 0;
    std::string text;
  };

  CheckReport before;
  bool fixed = false;          // The result passes; with an empty patch, it always did.
  std::string patch;           // A unified diff.
  std::vector<Line> suspects;  // Where it could not mend, the most suspect lines.
  int64_t candidates = 0;
  double seconds = 0;
};

// Searches edits of a C, C++ or CUDA source, ranked by the diagnosis, and accepts one only after a
// full check on shapes and inputs that the search never saw. Throws as Check does.
FixReport Fix(const FixOptions& options, Progress& progress = Progress::Silent());

std::string ToText(const FixReport& report);
std::string ToJson(const FixReport& report);

}  // namespace heddle
