#pragma once

#include <cstdint>

#include "heddle/core/float16.h"

namespace heddle {

// The 8-bit floats of the OCP standard, for storage. Conversions round to nearest even, and finite
// values saturate. E4M3 has no infinity, so there that saturates too.
template <int kFraction>
struct Float8 {
  static constexpr int kFractionBits = kFraction;
  static constexpr bool kHasInfinity = kFraction == 2;
  static constexpr uint32_t kBias = (1U << (6 - kFraction)) - 1;
  static constexpr uint32_t kLargestBits = kHasInfinity ? 0x7b : 0x7e;
  // What turns the bits of a normal value into a float's.
  static constexpr int kShift = 23 - kFraction;
  static constexpr uint32_t kRebias = (127 - kBias) << 23;
  static constexpr float kSmallest = kHasInfinity ? 0x1p-16F : 0x1p-9F;

  uint8_t bits;

  Float8() = default;
  HEDDLE_PORTABLE explicit Float8(float value) {
    const auto word = BitCast<uint32_t>(value);
    const uint32_t magnitude = word & 0x7fffffffU;
    // Adding this leaves a subnormal's rounded significand in the low bits.
    constexpr float kAligner = kSmallest * 0x1p23F;
    const uint32_t subnormal = BitCast<uint32_t>(BitCast<float>(magnitude) + kAligner) & 0xffU;
    const uint32_t under_half = (1U << (kShift - 1)) - 1;
    const uint32_t normal =
        (magnitude - kRebias + under_half + ((magnitude >> kShift) & 1U)) >> kShift;
    uint32_t result = magnitude < kRebias + (1U << 23) ? subnormal : normal;
    if (result > kLargestBits) result = kLargestBits;
    if (kHasInfinity && magnitude == 0x7f800000U) result = kLargestBits + 1;
    bits = static_cast<uint8_t>(magnitude > 0x7f800000U ? 0x7fU : result | ((word >> 24) & 0x80U));
  }

  HEDDLE_PORTABLE explicit operator float() const {
    const uint32_t magnitude = bits & 0x7fU;
    uint32_t word = (magnitude << kShift) + kRebias;
    if (magnitude < (1U << kFraction))
      word = BitCast<uint32_t>(static_cast<float>(magnitude) * kSmallest);
    if (magnitude > kLargestBits) word = 0x7fc00000U;
    if (kHasInfinity && magnitude == kLargestBits + 1) word = 0x7f800000U;
    return BitCast<float>(word | ((bits & 0x80U) << 24));
  }
};

using E4M3 = Float8<3>;
using E5M2 = Float8<2>;

}  // namespace heddle
