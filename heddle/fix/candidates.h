#pragma once

#include <string>
#include <vector>

#include "heddle/check/findings.h"

namespace heddle::fix {

struct Candidate {
  std::string text;
  int64_t line = 0;  // Of its first edit, from 1.
};

// Every distinct one-edit change of `text`, the likeliest for the verdict first.
std::vector<Candidate> RankCandidates(const std::string& text, const ops::Signature& signature,
                                      const check::Verdict& verdict);

}  // namespace heddle::fix
