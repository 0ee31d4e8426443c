#pragma once

#include "heddle/fabric/tabulate.h"

namespace heddle::fabric {

// A pattern in nvloom's CSV form.
class CsvPattern {
 public:
  // Throws UsageError, which names the line.
  CsvPattern(const Options& options, int ranks);

  const Plan& plan() const { return plan_; }

  // Sets `result.csv`, which is valid input again, and a row for each copy.
  void Tabulate(const Figures& figures, const std::string& caveat, Result& result) const;

 private:
  Plan plan_;
  std::vector<std::vector<std::string>> lines_;  // As the plan's copies, without a result.
};

// Throws UsageError unless `bytes` is a positive multiple of 128.
void RequireBufferSize(int64_t bytes, std::string_view what);

}  // namespace heddle::fabric
