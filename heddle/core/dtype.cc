#include "heddle/core/dtype.h"

#include <fmt/format.h>

#include <array>

#include "heddle/core/error.h"

namespace heddle {
namespace {

struct Traits {
  std::string_view name;
  std::string_view long_name;
  int64_t size;
};

// In the order of DType.
constexpr std::array<Traits, kDTypeCount> kTraits{{{"f64", "float64", 8},
                                                   {"f32", "float32", 4},
                                                   {"f16", "float16", 2},
                                                   {"bf16", "bfloat16", 2},
                                                   {"i8", "int8", 1},
                                                   {"i16", "int16", 2},
                                                   {"i32", "int32", 4},
                                                   {"i64", "int64", 8},
                                                   {"u8", "uint8", 1},
                                                   {"bool", "bool", 1},
                                                   {"e4m3", "e4m3fn", 1},
                                                   {"e5m2", "e5m2", 1},
                                                   {"u16", "uint16", 2},
                                                   {"u32", "uint32", 4},
                                                   {"u64", "uint64", 8}}};

// "e4m3" for "fp8_e4m3" and the like.
std::string_view WithoutFloat8Prefix(std::string_view name) {
  for (const std::string_view prefix : {"float8", "fp8", "f8"}) {
    if (!name.starts_with(prefix)) continue;
    std::string_view rest = name.substr(prefix.size());
    if (rest.starts_with('_')) rest.remove_prefix(1);
    if (rest.starts_with('e')) return rest;
  }
  return name;
}

}  // namespace

int64_t SizeOf(DType dtype) { return kTraits[static_cast<size_t>(dtype)].size; }

std::string_view Name(DType dtype) { return kTraits[static_cast<size_t>(dtype)].name; }

DType ParseDType(std::string_view name) {
  const std::string_view plain = name == "fp32"   ? "f32"
                                 : name == "fp16" ? "f16"
                                                  : WithoutFloat8Prefix(name);
  std::string known;
  for (size_t i = 0; i < kTraits.size(); ++i) {
    if (plain == kTraits[i].name || plain == kTraits[i].long_name) return static_cast<DType>(i);
    known += fmt::format("{}{}", i == 0 ? "" : ", ", kTraits[i].name);
  }
  throw UsageError(fmt::format("unknown type '{}'. The types are {}.", name, known));
}

}  // namespace heddle
