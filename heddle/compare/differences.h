#pragma once

#include <vector>

#include "heddle/tensor/tensor.h"

namespace heddle::compare {

// Which elements of two results cannot both lie within `tolerance` of one value. NaN equals NaN.
std::vector<bool> Differences(const Tensor& a, const Tensor& b, const Tensor& tolerance);

bool Any(const std::vector<bool>& flags);

}  // namespace heddle::compare
