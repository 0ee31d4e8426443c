#pragma once

#include <string>
#include <string_view>

#include "heddle/core/dtype.h"

namespace heddle::compare {

// The arithmetic behind a result.
struct Precision {
  DType dtype = DType::kF32;
  bool tf32 = false;  // Stored as f32, multiplied with 10 bits of significand.

  // A type's name, or "tf32".
  static Precision Parse(std::string_view name);
  std::string ToString() const;
};

}  // namespace heddle::compare
