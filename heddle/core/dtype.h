// Public.
#pragma once

#include <cstdint>
#include <string_view>

namespace heddle {

enum class DType : uint8_t {
  kF64,
  kF32,
  kF16,
  kBF16,
  kI8,
  kI16,
  kI32,
  kI64,
  kU8,
  kBool,
  // The storage types. They can be copied, cast and used elementwise, but not reduced or multiplied
  // as matrices.
  kE4M3,  // PyTorch's float8_e4m3fn.
  kE5M2,
  kU16,
  kU32,
  kU64,
};

inline constexpr int kDTypeCount = static_cast<int>(DType::kU64) + 1;

// Bytes in one element.
int64_t SizeOf(DType dtype);

constexpr bool IsFloat8(DType dtype) { return dtype == DType::kE4M3 || dtype == DType::kE5M2; }
constexpr bool IsFloat(DType dtype) { return dtype <= DType::kBF16 || IsFloat8(dtype); }
constexpr bool IsUnsigned(DType dtype) { return dtype == DType::kU8 || dtype >= DType::kU16; }
constexpr bool IsStorageType(DType dtype) { return dtype >= DType::kE4M3; }

// f32 or i64 for a storage type, and any other type as it is.
constexpr DType ArithmeticType(DType dtype) {
  if (!IsStorageType(dtype)) return dtype;
  return IsFloat8(dtype) ? DType::kF32 : DType::kI64;
}

// "f32", "bf16", "i8", "bool" and so on.
std::string_view Name(DType dtype);

// Takes those names, NumPy's and PyTorch's ("float32", "bfloat16"), and the usual spellings of fp8
// ("fp8_e4m3", "f8e5m2"). Throws UsageError.
DType ParseDType(std::string_view name);

}  // namespace heddle
