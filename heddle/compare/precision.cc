#include "heddle/compare/precision.h"

namespace heddle::compare {

Precision Precision::Parse(std::string_view name) {
  return name == "tf32" ? Precision{DType::kF32, true} : Precision{ParseDType(name), false};
}

std::string Precision::ToString() const { return std::string(tf32 ? "tf32" : Name(dtype)); }

}  // namespace heddle::compare
