#pragma once

#include "heddle/check/diff.h"
#include "heddle/tensor/files.h"

namespace heddle::check {

// Diff, of tensors that are in memory or mapped. The paths of `options` only label the report.
CheckReport DiffTensors(const std::vector<StoredTensor>& actual,
                        const std::vector<StoredTensor>& expected, const DiffOptions& options,
                        Progress& progress = Progress::Silent());

}  // namespace heddle::check
