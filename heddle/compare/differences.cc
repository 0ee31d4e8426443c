#include "heddle/compare/differences.h"

#include <algorithm>
#include <cmath>

#include "heddle/kernels/copy.h"

namespace heddle::compare {

std::vector<bool> Differences(const Tensor& a, const Tensor& b, const Tensor& tolerance) {
  const std::vector<double> left = ToValues(a);
  const std::vector<double> right = ToValues(b);
  const std::vector<double> allowed = ToValues(tolerance);
  std::vector<bool> differs(left.size());
  for (size_t i = 0; i < left.size(); ++i) {
    differs[i] = std::isfinite(left[i]) != std::isfinite(right[i]) ||
                 (std::isfinite(left[i]) && std::abs(left[i] - right[i]) > 2 * allowed[i]);
  }
  return differs;
}

bool Any(const std::vector<bool>& flags) {
  return std::find(flags.begin(), flags.end(), true) != flags.end();
}

}  // namespace heddle::compare
