#pragma once

// One optimizer step of a run, with all that its ranks hold of each parameter.

#include "heddle/diff/recordings/logs.h"

namespace heddle::diff {

// Stands for a tensor: its norm, and its sum with factors that depend on each element's index.
struct Summary {
  double norm = 0;
  std::optional<double> sum;  // Only where the place of the elements in the whole is known.
};

// What one rank holds of a parameter. What was not recorded is empty.
struct Holding {
  Piece form;
  std::optional<Summary> weight, unclipped, gradient, update;
  bool lacks_gradient = false;  // It then counts as zeros.
  std::optional<Piece> whole;   // Of the gradient, or at the start of the weight.
  const Settings* settings = nullptr;
};

using Holdings = std::vector<Holding>;
using Quantity = std::optional<Summary> Holding::*;

struct Step {
  int number = 0;
  std::vector<ParameterName> order;  // The last module's first, as the backward pass goes.
  std::map<ParameterName, Holdings> parameters;
  // By rank: one for each backward pass, and for each time that gradients were clipped.
  std::map<int, std::vector<double>> losses, norms;
  std::map<int, bool> calls_optimizer;  // By rank.

  // The mean over the ranks of the sum over their micro-batches. NaN if there is none.
  double Loss() const;
  int MicroBatches() const;
  // For each rank that trains: whether it has left its weights alone, as after an overflow.
  std::map<int, bool> Skips() const;
};

// Gives a tied parameter one name, whichever of its modules a rank holds.
class Aliases {
 public:
  void Add(const Logs& logs);
  const ParameterName& Of(const ParameterName& name) const;

 private:
  std::map<ParameterName, ParameterName> first_;
};

// How many steps every rank that trains has recorded.
size_t CountSteps(const Logs& logs);
// These two read the summaries, and throw UsageError if they cannot.
Step LoadStep(const Logs& logs, size_t index, const Aliases& aliases);
Step LoadStart(const Logs& logs, const Aliases& aliases);

// Empty unless all of the parameter was recorded whole.
Pieces WholesOf(const Holdings& holdings);

std::string FullName(const ParameterName& name);

// That of the whole parameter, as far as replicas can be told from shards.
std::optional<double> NormOf(const Holdings& holdings, Quantity quantity);

// A quantity of one copy of a parameter in the actual run, beside that in the expected run.
struct SummaryPair {
  std::vector<int> ranks;
  Summary actual, expected;
  int64_t elements = 0;
};

// One for each replica, or one for all shards of unknown place. Empty if either run lacks a part.
std::vector<SummaryPair> PairSummaries(const Holdings& actual, const Holdings& expected,
                                       Quantity quantity);

}  // namespace heddle::diff
