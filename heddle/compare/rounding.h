#pragma once

// How far a correct kernel may lie from the float64 result. Rounding errors are taken as
// independent, each with a standard deviation equal to its bound, and their variances are carried
// through the operation. So the tolerance follows the type and the data, element by element.

#include <span>

#include "heddle/compare/precision.h"
#include "heddle/kernels/elementwise.h"

namespace heddle::compare {

// Squares of errors, since variances add.
struct Rounding {
  double stage;  // Relative, of storing a value or of evaluating a function.
  double sum;    // Relative, of one addition in an accumulator.
  double floor;  // Absolute: below this, values are flushed to zero.

  // For the coarsest of the arithmetic and the types that the tensors are `stored` in. Nothing
  // is computed in fp8, so it counts as f32 here, and ToleranceOfFloat8 adds a result's rounding.
  static Rounding Of(const Precision& precision, std::span<const DType> stored = {});

  // Whether values are kept in fewer bits than f32's, as in f16, bf16 and tf32.
  bool has_few_bits() const;
  // The same, with products as coarse as tf32's.
  Rounding WithTf32() const;
  // The same, with sums as coarse as those of fp8 tensor cores.
  Rounding WithFloat8Sums() const;
};

// A float64 result, and the variance of a correct kernel's error about it. An infinite variance
// means that the element is not judged.
struct Estimate {
  Tensor value;
  Tensor variance;
};

inline Tensor Square(const Tensor& x) { return Map(UnaryOp::kSquare, x); }

// Whether an f64 tensor holds no NaN and no infinity.
bool IsFinite(const Tensor& x);
// An f64 tensor with zeros in place of those.
Tensor FinitePart(const Tensor& x);

// `allowance`, a variance or a tolerance, with infinity wherever `probe` is not finite. With
// `exact`, that is only where `exact` is finite.
Tensor UnjudgedWhereNotFinite(const Tensor& allowance, const Tensor& probe,
                              const Tensor* exact = nullptr);

// `exact` as a kernel would store it.
Estimate Stored(const Estimate& exact, const Rounding& rounding);

// The stored product of two matrices. `a_variance` may be null where `a` is exact, as `b` is.
Estimate Product(const Tensor& a, const Tensor* a_variance, const Tensor& b,
                 const Rounding& rounding);

}  // namespace heddle::compare
