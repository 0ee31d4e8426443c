#pragma once

#include "heddle/check/diff.h"
#include "heddle/tensor/files.h"

namespace heddle::check {

// Diff, of tensors that are in memory or mapped. The paths of `options` only label the report.
CheckReport DiffTensors(const std::vector<StoredTensor>& actual,
                        const std::vector<StoredTensor>& expected, const DiffOptions& options,
                        Progress& progress = Progress::Silent());

// The names that --axes gives, where they fit, and otherwise the usual ones. For the `only_tensor`
// they must fit.
std::vector<std::string> AxesFor(const std::string& given, const Shape& shape, bool only_tensor);

// For each element of a contiguous f64 tensor, `slack` of its size plus its row's typical size.
Tensor ToleranceAround(const Tensor& expected, double slack, double least = 0);

}  // namespace heddle::check
