#pragma once

// The parameters that two runs have in common in one step, and how far their gradients lie apart.

#include "heddle/compare/report.h"
#include "heddle/diff/recordings/join.h"
#include "heddle/diff/recordings/step.h"

namespace heddle::diff {

struct ParameterPair {
  ParameterName name;
  const Holdings& actual;
  const Holdings& expected;
  std::vector<SummaryPair> gradients;
  // A gradient that should be zero, as that of a key's bias, is all rounding. So no element is
  // taken to be typically smaller than this.
  double floor = 0;

  double LeastNorm(const SummaryPair& pair) const;
};

// In the expected run's order.
std::vector<ParameterPair> PairParameters(const Step& actual, const Step& expected);

// The errors of a summary whose actual values are divided by `factor`, over the expected norm or
// `least_norm`. Neither is more than the tensor's own error, but for a rare chance.
double ErrorOfNorm(const SummaryPair& pair, double factor, double least_norm);
double ErrorOfSum(const SummaryPair& pair, double factor, double least_norm);

// The median of the actual norms over the expected ones, if any is above rounding.
std::optional<double> TypicalRatio(const std::vector<ParameterPair>& pairs, Quantity quantity);

// The norm of all the parameters' gradients together. NaN if the run has none.
double TotalNorm(const Step& step, Quantity quantity);

// A finding about a quantity of a step, on these of the actual run's ranks.
Finding StepFinding(const Step& step, std::string quantity, const std::vector<int>& ranks,
                    int all_ranks);

// Such as ", on ranks 2..3". Nothing in a run of one.
std::string OnRanks(const Finding& finding);

// As "0.35%" or "120%".
std::string Percent(double share);

}  // namespace heddle::diff
