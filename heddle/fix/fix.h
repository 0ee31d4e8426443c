// Public.
#pragma once

#include <string>
#include <vector>

#include "heddle/check/options.h"
#include "heddle/check/report.h"
#include "heddle/core/confinement_options.h"
#include "heddle/report/progress.h"

namespace heddle {

class RunFiles;

// The flags of `heddle fix`; docs/fix.md explains them.
struct FixOptions {
  CheckOptions check;
  Path output;            // Written only with a source that passes. May be empty.
  bool in_place = false;  // Replace the files that the patch edits.
  double budget = 300;    // Seconds.
  ConfinementOptions confinement;
};

struct FixReport {
  struct Line {
    int64_t number = 0;
    std::string text;
    std::string file;
  };

  CheckReport before;
  bool fixed = false;          // The result passes; with an empty patch, it always did.
  std::string patch;           // A unified diff.
  std::vector<Line> suspects;  // Where it could not repair, the most suspect lines.
  // What the patch has passed beyond the check, and what could not be tried.
  std::vector<std::string> tried;
  std::vector<std::string> not_tried;
  std::vector<std::string> rejected;  // Why patches that passed the check were turned down.
  int64_t candidates = 0;
  double seconds = 0;
  std::string explanation;  // One sentence on why the patch removes the fault.
  std::string not_written;  // Why `output` cannot hold the repair, if it cannot.
};

// Searches edits of a C, C++, CUDA or Python source, ranked by the diagnosis, and accepts one only
// after a full check on shapes and inputs that the search never saw, and a search for harm. Throws
// as Check does.
FixReport Fix(const FixOptions& options, Progress& progress = Progress::Silent());

// Internal. Throws UsageError if an output would replace a file that it must not.
RunFiles FilesOf(const FixOptions& options);

std::string ToText(const FixReport& report);
std::string ToJson(const FixReport& report);

}  // namespace heddle
