#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "heddle/tensor/tensor.h"

namespace heddle::compare {

// A box of a whole tensor, as some ranks have it.
struct Part {
  std::vector<int> ranks;
  Shape offset;
  Tensor value;  // Of the whole's type, which is f32 or f64.
  int copy = 0;  // Replicas that differ are judged apart.
};

// Errors over the sizes of their rows, so that one huge token neither hides nor excuses the rest.
struct Distance {
  double typical = 0;   // The mean over the rows.
  double worst = 0;     // The largest of a row.
  double absolute = 0;  // The norm of the difference.
  // How far the rows are surely larger or smaller than they should be, as a part of their size.
  // Rounding has no direction, so this shows a scale that is far below the other errors.
  double bias = 0;
};

inline bool IsWithin(const Distance& distance, const Distance& limit) {
  return distance.typical <= limit.typical && distance.worst <= limit.worst;
}

inline Distance Larger(const Distance& a, const Distance& b) {
  return {std::max(a.typical, b.typical), std::max(a.worst, b.worst), 0, std::max(a.bias, b.bias)};
}

// `whole` is contiguous. No element is taken to be typically smaller than `floor`.
Distance Measure(std::span<const Part> parts, const Tensor& whole, double floor = 0);

// In f64.
double Dot(const Tensor& a, const Tensor& b);

}  // namespace heddle::compare
