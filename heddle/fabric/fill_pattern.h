#pragma once

// The data that is copied. Word i of a buffer is a hash of i times the buffer's own factor, so any
// word can be checked alone, and a sum of buffers is the pattern of the sum of their factors.

#include <cstdint>

#include "heddle/core/random.h"

namespace heddle::fabric {

HEDDLE_PORTABLE uint32_t WordAt(int64_t index, uint32_t factor) {
  return static_cast<uint32_t>(RandomWord(0, index) >> 32) * factor;
}

// Each pass reads its source from another offset, so no pass writes what the one before did.
inline constexpr int64_t kShiftBytes = 4096;
inline constexpr int kShifts = 8;
constexpr int64_t ShiftOf(int pass) { return pass % kShifts * kShiftBytes; }
constexpr int64_t SourceBytes(int64_t bytes) { return bytes + ShiftOf(kShifts - 1); }

}  // namespace heddle::fabric
