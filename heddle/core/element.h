#pragma once

// The C++ types behind DType, and conversion between them, for host and device code alike.

#include <cstdint>
#include <limits>
#include <type_traits>

#include "heddle/core/dtype.h"
#include "heddle/core/float16.h"
#include "heddle/core/float8.h"

namespace heddle {

template <typename T>
inline constexpr bool kIs16BitFloat = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

template <typename T>
inline constexpr bool kIsNarrowFloat =
    kIs16BitFloat<T> || std::is_same_v<T, E4M3> || std::is_same_v<T, E5M2>;

// The type in which elements of T are summed.
template <typename T>
using Accumulator = std::conditional_t<kIs16BitFloat<T>, float, T>;

// Returns `visit(T{})` for the element type T of `dtype`, which is no storage type.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <typename Visitor>
HEDDLE_PORTABLE auto VisitDType(DType dtype, Visitor visit) {
  // clang-format off
  switch (dtype) {
    case DType::kF64: return visit(double{});
    case DType::kF32: return visit(float{});
    case DType::kF16: return visit(Half{});
    case DType::kBF16: return visit(BFloat16{});
    case DType::kI8: return visit(int8_t{});
    case DType::kI16: return visit(int16_t{});
    case DType::kI32: return visit(int32_t{});
    case DType::kI64: return visit(int64_t{});
    case DType::kU8: return visit(uint8_t{});
    default: return visit(bool{});
  }
  // clang-format on
}

// The same, for every type. Only conversions use it, so that other kernels have fewer instances.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <typename Visitor>
HEDDLE_PORTABLE auto VisitAnyDType(DType dtype, Visitor visit) {
  // clang-format off
  switch (dtype) {
    case DType::kE4M3: return visit(E4M3{});
    case DType::kE5M2: return visit(E5M2{});
    case DType::kU16: return visit(uint16_t{});
    case DType::kU32: return visit(uint32_t{});
    case DType::kU64: return visit(uint64_t{});
    default: return VisitDType(dtype, visit);
  }
  // clang-format on
}

// The same, for the float types of 16 bits or more.
template <typename Visitor>
auto VisitFloat(DType dtype, Visitor visit) {
  if (dtype == DType::kF64) return visit(double{});
  if (dtype == DType::kF32) return visit(float{});
  return dtype == DType::kF16 ? visit(Half{}) : visit(BFloat16{});
}

// Narrows so that a second rounding, to 16 bits or fewer, gives what a single one would have.
HEDDLE_PORTABLE float RoundToOdd(double value) {
  const auto nearest = static_cast<float>(value);
  const double back = nearest;
  const bool overshot = value > 0 ? back > value : back < value;
  const bool inexact = back < value || back > value;
  auto bits = BitCast<uint32_t>(nearest);
  // Step back toward zero, and then keep in the last bit that something was lost.
  if (overshot) bits -= 1;
  if (inexact) bits |= 1;
  return BitCast<float>(bits);
}

// Floats round to nearest even. A float becomes an integer by truncation, saturating, with NaN as
// 0. Integers wrap.
template <typename To, typename From>
HEDDLE_PORTABLE To Convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (kIsNarrowFloat<From>) {
    return Convert<To>(static_cast<float>(value));
  } else if constexpr (kIsNarrowFloat<To> && std::is_same_v<From, float>) {
    return To(value);
  } else if constexpr (kIsNarrowFloat<To>) {
    return To(RoundToOdd(static_cast<double>(value)));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != 0;
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    constexpr To kLow = std::numeric_limits<To>::min();
    constexpr To kHigh = std::numeric_limits<To>::max();
    if (value >= static_cast<From>(kHigh)) return kHigh;
    if (value > static_cast<From>(kLow)) return static_cast<To>(value);
    return value <= static_cast<From>(kLow) ? kLow : To{0};
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace heddle
