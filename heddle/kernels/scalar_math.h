#pragma once

// What the elementwise and reducing kernels do to one element, shared by the CPU and CUDA.

#include <cmath>
#include <type_traits>

#include "heddle/core/element.h"
#include "heddle/kernels/elementwise.h"
#include "heddle/kernels/reduce_op.h"

namespace heddle {

// Integer arithmetic goes through this type, because signed overflow is undefined.
template <typename T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

template <typename T>
HEDDLE_PORTABLE T Apply(BinaryOp op, T a, T b) {
  using W = Wrapping<T>;
  // clang-format off
  switch (op) {
    case BinaryOp::kAdd: return static_cast<T>(static_cast<W>(a) + static_cast<W>(b));
    case BinaryOp::kSubtract: return static_cast<T>(static_cast<W>(a) - static_cast<W>(b));
    // NOLINTNEXTLINE(misc-redundant-expression): a != a finds NaN, for any T.
    case BinaryOp::kMax: return a > b || a != a ? a : b;
    // NOLINTNEXTLINE(misc-redundant-expression)
    case BinaryOp::kMin: return a < b || a != a ? a : b;
    default: break;
  }
  // clang-format on
  if constexpr (std::is_floating_point_v<T>) {
    if (op == BinaryOp::kDivide) return a / b;
  }
  const W product = static_cast<W>(a) * static_cast<W>(b);
  return static_cast<T>(product);
}

template <typename T>
HEDDLE_PORTABLE T Apply(UnaryOp op, T x) {
  if constexpr (std::is_floating_point_v<T>) {
    // clang-format off
    switch (op) {
      case UnaryOp::kSqrt: return std::sqrt(x);
      case UnaryOp::kExp: return std::exp(x);
      case UnaryOp::kLog: return std::log(x);
      case UnaryOp::kSigmoid: return 1 / (1 + std::exp(-x));
      case UnaryOp::kSilu: return x / (1 + std::exp(-x));
      case UnaryOp::kGelu: return x / 2 * std::erfc(x * T(-0.7071067811865476));
      // (1 + tanh(z)) / 2 is sigmoid(2z), which does not cancel for negative z.
      case UnaryOp::kGeluTanh:
        return x / (1 + std::exp(T(-1.5957691216057308) * (x + T(0.044715) * x * x * x)));
      default: break;
    }
    // clang-format on
  }
  if (op == UnaryOp::kAbs) return x <= 0 ? Apply(BinaryOp::kSubtract, T{0}, x) : x;
  if (op == UnaryOp::kSquare) return Apply(BinaryOp::kMultiply, x, x);
  if (op == UnaryOp::kRelu) return x < 0 ? T{0} : x;
  return x;
}

HEDDLE_PORTABLE constexpr BinaryOp StepOf(ReduceOp op) {
  return op == ReduceOp::kMax   ? BinaryOp::kMax
         : op == ReduceOp::kMin ? BinaryOp::kMin
                                : BinaryOp::kAdd;
}

// The last step of reducing `count` terms to `total`.
template <typename T, typename Total>
HEDDLE_PORTABLE T Finish(ReduceOp op, Total total, int64_t count) {
  if constexpr (std::is_floating_point_v<Total>) {
    if (op == ReduceOp::kAvg) total /= static_cast<Total>(count);
  }
  return Convert<T>(total);
}

}  // namespace heddle
