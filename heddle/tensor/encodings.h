#pragma once

// Number types that files hold and tensors do not. They are read as f32 or f64.

#include <cstddef>
#include <string_view>

#include "heddle/core/dtype.h"

namespace heddle {

struct Encoding {
  int bits;
  DType read_as;
  double (*decode)(const std::byte* data, int64_t index);
};

// Takes safetensors' and PyTorch's names in lower case, and "longdouble". Null for any other.
const Encoding* FindEncoding(std::string_view name);

}  // namespace heddle
