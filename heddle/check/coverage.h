#pragma once

#include <set>
#include <string>
#include <vector>

#include "heddle/check/report.h"
#include "heddle/check/trial_runner.h"

namespace heddle::check {

// What a sweep has run and what the kernel has refused, and whether that is enough for a pass.
class Coverage {
 public:
  explicit Coverage(const ops::Signature& signature) : signature_(signature) {}

  // The kernel has refused the trial `name` as it was planned.
  void NoteRefusal(const std::string& name, const std::string& reason);
  // How it came out in the end, perhaps at rounder sizes.
  void Note(const std::string& name, const Trial& trial, const TrialResult& result);

  // The labels of the outputs that have been compared.
  std::set<std::string>& judged_outputs() { return judged_outputs_; }
  // Whether the first trial that the kernel took had no output to compare.
  bool IsEverythingSkipped() const { return has_skipped_ && tried_.empty(); }

  // Throws UsageError if no trial ran, or if a report that passes rests on too little.
  void RequireEnough(bool has_passed) const;
  // Adds the trials to `report`, under what was tried and what was not.
  void AddTo(CheckReport& report) const;

 private:
  struct Refusal {
    std::string trial;
    std::string reason;
  };

  const ops::Signature& signature_;
  std::vector<Trial> tried_;
  std::set<std::pair<std::string, int>> seen_;  // Their names and repeats.
  std::vector<Refusal> refusals_;
  std::set<std::string> judged_outputs_;
  bool has_skipped_ = false;
  // Trials on contiguous inputs, after any rounding of their sizes.
  int64_t accepted_ = 0;
  int64_t refused_ = 0;
  int64_t numbers_compared_ = 0;
  int64_t unjudged_ = 0;
};

}  // namespace heddle::check
