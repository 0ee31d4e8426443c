#pragma once

// How far a correct kernel may lie from the float64 result. Rounding errors are taken as
// independent, each with a standard deviation equal to its bound, and their variances are carried
// through the operation. So the tolerance follows the type and the data, element by element.

#include "heddle/check/problem.h"

namespace heddle::check {

// Squares of errors, since variances add.
struct Rounding {
  double stage;  // Relative, of storing a value or of evaluating a function.
  double sum;    // Relative, of one addition in an accumulator.
  double floor;  // Absolute: below this, values are flushed to zero.

  // For the coarsest of the problem's types.
  static Rounding Of(const Problem& problem);
};

// A float64 result, and the variance of a correct kernel's error about it.
struct Estimate {
  Tensor value;
  Tensor variance;
};

inline Tensor Square(const Tensor& x) { return Map(UnaryOp::kSquare, x); }

// `exact` as a kernel would store it.
Estimate Stored(const Estimate& exact, const Rounding& rounding);

// The stored product of two matrices. `a_variance` may be null where `a` is exact, as `b` is.
Estimate Product(const Tensor& a, const Tensor* a_variance, const Tensor& b,
                 const Rounding& rounding);

// The largest error of each element that is not a fault.
Tensor ToleranceOf(const Estimate& estimate, const Rounding& rounding);

// Rounds f64 values to what `role` stores, and to tf32 where the problem says so.
Tensor RoundFor(const Problem& problem, const Role& role, const Tensor& values);

}  // namespace heddle::check
