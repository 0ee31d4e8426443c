#pragma once

// The largest error of each element that is not a fault. There is one rule for each amount of
// knowledge about how a result was computed.

#include <optional>

#include "heddle/compare/rounding.h"

namespace heddle::compare {

// What --atol and --rtol give. It replaces the other rules.
struct UserTolerance {
  double absolute = 0;
  double relative = 0;

  // Nothing if the user gave neither.
  static std::optional<UserTolerance> From(std::optional<double> atol, std::optional<double> rtol);
  Tensor Around(const Tensor& expected) const;
};

// For a known operation, whose rounding errors have been carried through to `estimate`.
Tensor ToleranceOf(const Estimate& estimate, const Rounding& rounding);

// For a result that is computed to within `tolerance` of `expected`, and then stored in the fp8
// type `dtype`. It is half a step wider, or a whole step if `expected` has been rounded already.
Tensor ToleranceOfFloat8(const Tensor& expected, const Tensor& tolerance, DType dtype);

// `other - expected`, for two f64 results that are to be stored as `dtype`. If both have been
// rounded to fp8 already, it leaves out the step by which that can part them.
Tensor ErrorBeforeStoring(const Tensor& other, const Tensor& expected, DType dtype);

// Integers must be equal, except where rounding in what they come from can tip them.
Tensor ToleranceOfIntegers(const Estimate& estimate);

// For two results of unknown programs, stored in these types. `claimed` is the arithmetic behind
// them, if that is coarser. `expected` is contiguous, in f64 and on the host.
Tensor ToleranceOfDump(const Tensor& expected, DType actual_type, DType expected_type,
                       const std::optional<Precision>& claimed);

// For each element of such a tensor, `slack` of its size plus its row's typical size.
Tensor ToleranceAround(const Tensor& expected, double slack, double least = 0);

}  // namespace heddle::compare
