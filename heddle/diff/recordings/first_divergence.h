#pragma once

#include "heddle/diff/request.h"

namespace heddle::diff {

// Diff, of two recordings of one model. It holds one module's tensors at a time.
DiffReport DiffRecordings(const Request& request, Progress& progress);

}  // namespace heddle::diff
