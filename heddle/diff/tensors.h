#pragma once

#include "heddle/diff/request.h"
#include "heddle/tensor/files.h"

namespace heddle::diff {

// Diff, of tensors that are in memory or mapped. The paths of `request` only label the report.
DiffReport DiffTensors(const std::vector<StoredTensor>& actual,
                       const std::vector<StoredTensor>& expected, const Request& request,
                       Progress& progress = Progress::Silent());

}  // namespace heddle::diff
