#pragma once

// Turns a failed trial and its explanation into a finding.

#include "heddle/check/report.h"
#include "heddle/check/trial_runner.h"

namespace heddle::check {

// What shows a finding again, without a mesh.
struct Reproduction {
  Symptom symptom = Symptom::kWrong;
  Trial trial;  // It allows for the findings before this one.
  Trial smallest;
  std::vector<std::string> suspects;
};

struct Verdict {
  CheckReport report;
  std::vector<Reproduction> reproductions;  // One for each finding.
  // Of the reproductions: the kernel's own, or that of its backward pass. The Checker owns it.
  const ops::Signature* signature = nullptr;

  void Add(Finding finding, Reproduction reproduction);
  // Drops the crashes and stray accesses that another finding's wrong indexing explains.
  void DropConsequences();
};

// The sizes that a report gives, without those that only follow another.
NamedSizes ListedSizes(const ops::Signature& signature, const ops::Problem& problem);

// What one trial shows, without further experiments.
Finding FindingOf(const ops::Signature& signature, const Trial& trial, const TrialResult& result,
                  Symptom symptom, const ops::Explanation& explanation);

}  // namespace heddle::check
