#pragma once

#include "heddle/fix/candidates.h"

namespace heddle::fix {

// How unlikely it is that a statement holds the fault, before any candidate has run.
class Places {
 public:
  Places(const Source& source, const Clues& clues);

  // It is low for a statement that depends on a size or a tensor which the diagnosis names, that
  // feeds the wrong output, and that runs only where the kernel fails.
  double CostOf(Node statement) const;

 private:
  // The variables that stand for a size or a tensor of the operation.
  std::vector<Variable> VariablesFor(const NameSet& names) const;
  void FindAddresses();
  bool DecidesAddress(Node statement) const;
  double Estimate(Node statement) const;

  const Source& source_;
  const Clues& clues_;
  Flow::Distances from_suspects_;
  Flow::Distances to_output_;
  // If the output has holes or is overrun: its stores, and what decides where and whether they run.
  std::vector<Node> stores_;
  Flow::Distances to_addresses_;
  mutable std::map<int, double> known_;
};

}  // namespace heddle::fix
