// Public.
#pragma once

#include <optional>
#include <string>

#include "heddle/core/path.h"
#include "heddle/diff/report.h"
#include "heddle/report/progress.h"

namespace heddle {

// The flags of `heddle diff`; docs/diff.md explains them.
struct DiffOptions {
  Path actual;
  Path expected;
  std::string axes;   // Names with commas between; by default they follow the number of dims.
  std::string dtype;  // The arithmetic behind the values, if coarser than what the files store.
  std::optional<double> atol;
  std::optional<double> rtol;
};

// Compares two files or folders of tensors, a part at a time, or two recordings of a model. The
// first finding is the first tensor or module that diverges. Throws UsageError if either cannot be
// read.
DiffReport Diff(const DiffOptions& options, Progress& progress = Progress::Silent());

}  // namespace heddle
