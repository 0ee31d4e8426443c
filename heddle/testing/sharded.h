#pragma once

#include "heddle/mesh/dtensor.h"
#include "heddle/testing/testing.h"

namespace heddle::testing {

// As Distribute, but no term of a Partial is the value itself or zero. `whole` is on the host.
DTensor WithUnequalTerms(const Tensor& whole, const DeviceMesh& mesh, const Placements& placements);

// Whether `x` gathers to `expected`, and every replica agrees.
::testing::AssertionResult Holds(const DTensor& x, const Tensor& expected, double tolerance = 0);

}  // namespace heddle::testing
