#pragma once

#include "heddle/check/diff.h"

namespace heddle::check {

// Diff, of two recordings of one model. It holds one module's tensors at a time.
CheckReport DiffRecordings(const DiffOptions& options, Progress& progress);

}  // namespace heddle::check
