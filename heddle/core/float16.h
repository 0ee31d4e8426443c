#pragma once

#include <cstdint>
#include <cstring>

#include "heddle/core/portable.h"

namespace heddle {

template <typename To, typename From>
HEDDLE_PORTABLE To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// IEEE binary16, for storage. Conversions round to nearest even, and on the CPU they are written
// as selections so that loops over them vectorise.
struct Half {
  uint16_t bits;

  Half() = default;
  HEDDLE_PORTABLE explicit Half(float value) {
#ifdef __CUDA_ARCH__
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const auto word = BitCast<uint32_t>(value);
    const uint32_t magnitude = word & 0x7fffffffU;
    // Adding 0.5 leaves a subnormal's rounded significand in the low bits.
    const uint32_t subnormal = BitCast<uint32_t>(BitCast<float>(magnitude) + 0.5F) & 0x7ffU;
    const uint32_t normal = (magnitude - (112U << 23) + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
    uint32_t result = magnitude < (113U << 23) ? subnormal : normal;
    result = magnitude >= (143U << 23) ? 0x7c00U : result;
    result = magnitude > 0x7f800000U ? 0x7e00U : result;
    bits = static_cast<uint16_t>(result | ((word >> 16) & 0x8000U));
#endif
  }

  HEDDLE_PORTABLE explicit operator float() const {
#ifdef __CUDA_ARCH__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    const uint32_t magnitude = bits & 0x7fffU;
    const auto subnormal =
        BitCast<uint32_t>(static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F);
    const uint32_t bias = magnitude >= 0x7c00U ? 224U << 23 : 112U << 23;
    const uint32_t word = magnitude < 0x400U ? subnormal : (magnitude << 13) + bias;
    return BitCast<float>(word | ((bits & 0x8000U) << 16));
#endif
  }
};

// The upper half of a float, for storage.
struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  HEDDLE_PORTABLE explicit BFloat16(float value) {
    const auto word = BitCast<uint32_t>(value);
    const uint32_t rounded = (word + 0x7fffU + ((word >> 16) & 1U)) >> 16;
    bits = static_cast<uint16_t>((word & 0x7fffffffU) > 0x7f800000U ? 0x7fc0U : rounded);
  }

  HEDDLE_PORTABLE explicit operator float() const {
    return BitCast<float>(static_cast<uint32_t>(bits) << 16);
  }
};

}  // namespace heddle
