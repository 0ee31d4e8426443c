#pragma once

#include <span>

#include "heddle/check/checker.h"
#include "heddle/fix/candidates.h"

namespace heddle::fix {

struct Built {
  const Candidate* candidate;
  Path library;
  std::string symbol;
};

// `kernel`, for a copy of its source in `file`, which still finds the headers beside the original.
harness::KernelFile CopyAt(harness::KernelFile kernel, const Path& file);

// Compiles the candidates, in order, into a few libraries under `folder`, on all cores. Those that
// do not compile are left out. Most of a small kernel's time goes into its headers, so each library
// holds the original and then many candidates, each in a namespace of its own.
std::vector<Built> BuildCandidates(const check::Checker& checker, const std::string& original,
                                   std::span<const Candidate> candidates, const Path& folder);

}  // namespace heddle::fix
