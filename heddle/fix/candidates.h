#pragma once

#include <string>
#include <vector>

#include "heddle/check/findings.h"
#include "heddle/fix/templates/proposals.h"

namespace heddle::fix {

// What a verdict says about where a fault lies, and of what kind it is.
struct Clues {
  Clues(const check::Verdict& verdict, const ops::Signature& forward);

  std::vector<Cause> causes;
  NameSet suspects;                    // The sizes and tensors that the diagnosis names.
  std::string output;                  // The tensor that is wrong.
  std::vector<std::string> arguments;  // What the call passes, in order.
  std::vector<check::Symptom> symptoms;
  Hints hints;
};

struct Candidate {
  Kind kind;
  syntax::Edits edits;
  Node statement;
  // Of two candidates that pass, a reviewer would rather merge the one with the lower surprise.
  double surprise = 0;
  // The surprise, and what the clues say. Candidates are tried from the lowest up.
  double cost = 0;
  bool retunes = false;  // See tuning.h.
};

// Every distinct one-edit change of the source, in order of cost.
std::vector<Candidate> RankCandidates(const Source& source, const Clues& clues);

}  // namespace heddle::fix
