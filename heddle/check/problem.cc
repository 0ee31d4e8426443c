#include "heddle/check/problem.h"

#include <algorithm>

namespace heddle::check {

Precision Precision::Parse(std::string_view name) {
  return name == "tf32" ? Precision{DType::kF32, true} : Precision{ParseDType(name), false};
}

std::string Precision::ToString() const { return std::string(tf32 ? "tf32" : Name(dtype)); }

Shape Role::ShapeAt(const Sizes& sizes) const {
  Shape shape;
  for (const std::string& dim : dims) shape.push_back(sizes.at(dim));
  return shape;
}

int Role::DimOf(std::string_view size) const {
  const auto found = std::find(dims.begin(), dims.end(), size);
  return found == dims.end() ? -1 : static_cast<int>(found - dims.begin());
}

double Problem::Setting(std::string_view name, double otherwise) const {
  const auto found = settings.find(name);
  return found == settings.end() ? otherwise : found->second;
}

int Problem::IndexOf(std::string_view role) const {
  const auto found =
      std::find_if(roles.begin(), roles.end(), [&](const Role& r) { return r.name == role; });
  return found == roles.end() ? -1 : static_cast<int>(found - roles.begin());
}

}  // namespace heddle::check
