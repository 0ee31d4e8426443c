#pragma once

#include "heddle/compare/precision.h"
#include "heddle/diff/diff.h"

namespace heddle::diff {

// DiffOptions, parsed.
struct Request {
  // Throws UsageError.
  explicit Request(const DiffOptions& options);

  // A report with no results yet.
  DiffReport NewReport() const;

  Path actual;
  Path expected;
  std::vector<std::string> axes;
  std::optional<compare::Precision> precision;
  std::optional<double> atol;
  std::optional<double> rtol;
};

}  // namespace heddle::diff
