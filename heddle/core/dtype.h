// Public.
#pragma once

#include <cstdint>
#include <string_view>

namespace heddle {

enum class DType : uint8_t { kF64, kF32, kF16, kBF16, kI8, kI16, kI32, kI64, kU8, kBool };

// Bytes in one element.
int64_t SizeOf(DType dtype);

constexpr bool IsFloat(DType dtype) { return dtype <= DType::kBF16; }

// "f32", "bf16", "i8", "bool" and so on.
std::string_view Name(DType dtype);

// Takes those names, and NumPy's and PyTorch's ("float32", "bfloat16"). Throws UsageError.
DType ParseDType(std::string_view name);

}  // namespace heddle
