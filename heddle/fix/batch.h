#pragma once

#include <span>

#include "heddle/check/subject.h"
#include "heddle/fix/candidates.h"

namespace heddle::fix {

struct Built {
  const Candidate* candidate;
  Path library;
  std::string symbol;
};

// `options` for a copy of the kernel in `file`, which still finds the headers beside the original.
CheckOptions OptionsForCopy(CheckOptions options, const Path& file);

// Compiles the candidates, in order, into a few libraries under `folder`, on all cores. Those that
// do not compile are left out. Most of a small kernel's time goes into its headers, so each library
// holds the original and then many candidates, each in a namespace of its own.
std::vector<Built> BuildCandidates(const check::Subject& subject, const std::string& original,
                                   std::span<const Candidate> candidates, const Path& folder);

}  // namespace heddle::fix
