#pragma once

#include <map>

#include "heddle/fix/candidates.h"
#include "heddle/fix/screen.h"

namespace heddle::fix {

// What the candidates so far have shown about each statement. Every edit is an experiment: if none
// in a statement changes a wrong element, the statement does not feed those elements, or does not
// run. If one changes them and leaves the right ones alone, the statement matters only where the
// kernel fails.
class Evidence {
 public:
  void Note(const Source& source, const Candidate& candidate, const Screen::Result& result);

  // For a candidate that has been turned down, and so says nothing of where the fault is.
  void Discount(const Candidate& candidate);

  bool Knows(Node statement) const { return by_statement_.contains(statement.id()); }

  // Whether several of its edits have run, and none has changed a wrong element.
  bool IsIdle(Node statement) const;

  // To be added to the candidate's own.
  double CostOf(const Candidate& candidate) const;

  // The offsets of the likeliest faults, one on each line, by the evidence and then by the cost.
  std::vector<size_t> Suspects(const Source& source,
                               const std::vector<Candidate>& candidates) const;

 private:
  struct Tally {
    int tried = 0;
    int ran = 0;
    int touched_bad = 0;
    int touched_only_good = 0;
    int harmless = 0;
    double least_remaining = 1;
  };

  double CostOf(Node statement) const;
  void NoteUpstream(const Source& source, Node replaced, double gain, int steps);

  std::map<int, Tally> by_statement_;
  // If it helps to replace a variable, the fault may lie where that gets its value.
  std::map<int, std::pair<syntax::Span, double>> upstream_;  // With the gain, by node.
  std::map<size_t, double> least_remaining_;                 // By the offset of an edit.
};

}  // namespace heddle::fix
