#pragma once

#include <vector>

namespace heddle {

// Each takes at least one value.

// The value that has `share` of the others below it, rounded up; for 0.5, the median.
double Quantile(std::vector<double> values, double share);

// Of an even number, the mean of the middle two.
double Median(std::vector<double> values);

// The commonest, and of those the largest.
int Mode(const std::vector<int>& values);

// For normal noise, the standard deviation over the median absolute deviation.
inline constexpr double kDeviationsInAMad = 1.4826;

}  // namespace heddle
