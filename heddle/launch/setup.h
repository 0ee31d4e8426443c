#pragma once

#include "heddle/launch/launch.h"

namespace heddle::launch {

// The interpreter with what all ranks have in their environment: torchrun's variables, less the
// rank's own. Throws UsageError for options that cannot work.
Command InterpreterFor(const Options& options);

// What the fork server imports before the ranks part.
std::vector<std::string> Preloads();

// The prelude that makes a script rank `rank`; python/heddle/_launch/runner.py reads it.
std::string PreludeFor(const Options& options, int rank, const std::string& board,
                       const Path& scratch, const Path& recording);

}  // namespace heddle::launch
