#include "heddle/core/statistics.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>

namespace heddle {

double Quantile(std::vector<double> values, double share) {
  if (share == 0.5) return Median(std::move(values));
  const auto nth = values.begin() +
                   static_cast<int64_t>(std::ceil(share * static_cast<double>(values.size() - 1)));
  std::nth_element(values.begin(), nth, values.end());
  return *nth;
}

double Median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return values.size() % 2 == 1 ? *middle
                                : (*middle + *std::max_element(values.begin(), middle)) / 2;
}

int Mode(const std::vector<int>& values) {
  std::map<int, int> counts;
  for (const int value : values) ++counts[value];
  return std::max_element(counts.rbegin(), counts.rend(),
                          [](const auto& a, const auto& b) { return a.second < b.second; })
      ->first;
}

}  // namespace heddle
