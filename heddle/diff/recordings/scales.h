#pragma once

// Names the cause where gradients are right but for a factor.

#include "heddle/diff/recordings/parameter_pairs.h"

namespace heddle::diff {

// For each rank of the actual run, its values over the expected ones.
using Factors = std::map<int, double>;

struct Scales {
  const Step& actual;
  const Step& expected;
  int ranks = 1;
  int expected_ranks = 1;
  double slack = 0;  // Two factors are the same if they differ by no more than this share.

  // Every gradient has its rank's factor. `stage` is empty, or " before clipping".
  Finding OfGradients(const Factors& factors, std::string_view stage) const;
  // The same, where the gradients agreed before they were clipped.
  Finding OfClipping(const Factors& factors) const;
  // The gradients agree, and the norms that they were clipped by have these factors.
  Finding OfNorms(const Factors& factors) const;
};

}  // namespace heddle::diff
