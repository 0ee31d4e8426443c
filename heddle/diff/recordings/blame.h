#pragma once

// Turns the first tensor that disagrees into a finding about a module.

#include "heddle/compare/report.h"
#include "heddle/diff/recordings/join.h"
#include "heddle/diff/recordings/recording.h"

namespace heddle::diff {

struct Disagreement {
  const Moment* moment;  // Of the actual recording. Null for a parameter's gradient.
  std::string tensor;
  Joined joined;
  compare::Distance limit;
  double error_before = 0;  // Of what went in.
  bool is_scaled = false;   // It is within the limit, but for its bias.
};

class Blamer {
 public:
  Blamer(const Recording& actual, const Recording& expected, Joiner& joiner,
         std::vector<std::string> axes)
      : actual_(actual), expected_(expected), joiner_(joiner), axes_(std::move(axes)) {}

  // The root's own inputs differ.
  Finding OfInputs(const Disagreement& found) const;

  // The code of the module that `entry` begins has made `found`. `unreduced` are the exits just
  // before it whose outputs were partial sums, innermost first, with no reduction since.
  Finding OfModule(const Moment& entry, const Disagreement& found,
                   const std::vector<const Moment*>& unreduced) const;

  // `found` is the first of a run of partial sums that nothing reduces.
  Finding OfMissingReduction(const Disagreement& found,
                             const std::vector<const Moment*>& unreduced) const;

  Finding OfGradient(const Disagreement& found) const;

  // Says where the tensor is wrong, and in what pattern.
  Finding Locate(const std::string& module, const Disagreement& found) const;

 private:
  std::optional<std::string> FindDifferingWeight(const Moment& entry,
                                                 const compare::Distance& limit) const;
  void ExplainByTerms(const Moment& entry, const Disagreement& found, Finding& finding) const;
  std::optional<Finding> FindSkippedModule(const Disagreement& found) const;
  std::string DescribeChildren(const Moment& entry, const compare::Distance& limit) const;
  bool ReducesInOtherLayers(const Moment& entry) const;
  std::string OwnerOfGradient(const Moment& gradient) const;

  const Recording& actual_;
  const Recording& expected_;
  Joiner& joiner_;
  std::vector<std::string> axes_;
};

// For a gradient whose pieces add up to the expected one.
void BlameMissingReduction(Finding& finding);

}  // namespace heddle::diff
