#pragma once

#include <memory>
#include <set>

#include "heddle/check/diagnosis/lab.h"
#include "heddle/report/progress.h"

namespace heddle::check {

// What shows a finding again, without a mesh.
struct Witness {
  Symptom symptom = Symptom::kWrong;
  Trial trial;  // It allows for the findings before this one.
  Trial smallest;
  std::vector<std::string> suspects;
};

struct Verdict {
  CheckReport report;
  std::vector<Witness> witnesses;  // One for each finding.
};

// Sweeps until a trial fails, names the cause, then allows for that fault and sweeps on, so that a
// second fault is not hidden behind the first.
Verdict Investigate(const Call& call, Kernel& kernel, Device& device, const CheckOptions& options,
                    Progress& progress);

}  // namespace heddle::check
