#include "heddle/ops/problem.h"

#include <algorithm>

#include "heddle/kernels/copy.h"

namespace heddle::ops {

std::string Role::Label() const {
  if (access == Access::kGradient) return "grad of " + of;
  if (access == Access::kLeft) return of;
  return shares.empty() ? name : shares;
}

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

compare::Rounding Problem::rounding() const {
  std::vector<DType> stored;
  for (const Role& role : roles) stored.push_back(role.dtype);
  return compare::Rounding::Of(precision, stored);
}

compare::Rounding Problem::RoundingOn(DeviceKind device) const {
  const auto factors = std::ranges::count_if(
      roles, [](const Role& role) { return !role.is_output() && IsFloat8(role.dtype); });
  return device == DeviceKind::kCuda && factors >= 2 ? rounding().WithFloat8Sums() : rounding();
}

Tensor RoundFor(const Problem& problem, const Role& role, const Tensor& values) {
  if (!problem.precision.tf32 || role.dtype != DType::kF32) return Cast(values, role.dtype);
  // Veltkamp's splitting keeps the 11 leading bits of a double's 53.
  const Tensor finite = compare::FinitePart(Cast(values, DType::kF64));
  const Tensor scaled = finite * (0x1p42 + 1);
  return Cast(scaled - (scaled - finite) + (values - finite), DType::kF32);
}

}  // namespace heddle::ops
