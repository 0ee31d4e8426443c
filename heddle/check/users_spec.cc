#include "heddle/check/users_spec.h"

#include <algorithm>

#include "heddle/compare/axes.h"
#include "heddle/core/sizes.h"

namespace heddle::check {
namespace {

using ops::OperationSpec;
using ops::Role;
using ops::SizeSpec;

// Bounds the product of a row's sizes, since the function's real cost is unknown.
constexpr double kMostProduct = 4e6;

void SetAxesAndSums(OperationSpec& spec) {
  const Role& out = *std::ranges::find_if(spec.roles, &Role::is_output);
  const std::vector<std::string> axes = compare::AxesFor(out.dims.size());
  for (SizeSpec& size : spec.sizes) {
    if (const int dim = out.DimOf(size.name); dim >= 0) size.axis = axes[dim];
    const auto holder = std::ranges::find_if(spec.roles, [&](const Role& role) {
      return !role.is_output() && !role.is_index() && role.DimOf(size.name) >= 0;
    });
    if (out.DimOf(size.name) < 0 && holder != spec.roles.end())
      spec.reductions.push_back({size.name, holder->name});
  }
}

// Awkward sizes, in a rotation that keeps a row's sizes apart.
void SetSweep(OperationSpec& spec, const std::function<bool(const ops::Sizes&)>& too_large) {
  using Use = ops::SweepShape::Use;
  const Shape awkward{100, 300, 21, 47,   1,  7,   33, 64,   129, 31,
                      256, 65,  2,  1031, 17, 128, 3,  4099, 32,  257};
  // Ten rows go once round that list, and five more pair its sizes in another way.
  constexpr size_t kRowsInTurn = 10;
  constexpr size_t kRows = 15;
  // As in the operations' own tables.
  constexpr size_t kRowForEveryInput = 1;
  constexpr size_t kRowOfOnes = 2;
  const std::vector<std::string> names = SweptSizes(spec);
  const auto must_shrink = [&](const ops::Sizes& sizes) {
    double product = 1;
    for (const auto& [name, size] : sizes) product *= static_cast<double>(size);
    return product > kMostProduct || (product > 1 && too_large(sizes));
  };
  for (size_t row = 0; row < kRows; ++row) {
    const size_t start = 2 * row + row / kRowsInTurn;
    const size_t step = row < kRowsInTurn ? 1 : 3;
    ops::Sizes sizes;
    for (size_t i = 0; i < names.size(); ++i)
      sizes[names[i]] = row == kRowOfOnes ? 1 : awkward[(start + i * step) % awkward.size()];
    // A size of 1 would hide a wrong stride from every trial with a view.
    for (auto& [_, size] : sizes) size = row == kRowForEveryInput && size == 1 ? 5 : size;
    for (size_t i = 0; must_shrink(sizes); i = (i + 1) % names.size())
      sizes[names[i]] = CeilDiv(sizes[names[i]], 2);
    spec.sweep.push_back({{}, row == kRowForEveryInput ? Use::kEveryInput : Use::kOnce});
    for (const SizeSpec& size : spec.sizes)
      spec.sweep.back().sizes.push_back(size.formula ? 1 : sizes[size.name]);
  }
}

}  // namespace

std::vector<std::string> SweptSizes(const OperationSpec& spec) {
  std::vector<std::string> names;
  for (const SizeSpec& size : spec.sizes) {
    if (!size.formula) names.push_back(size.name);
  }
  return names;
}

void SetUsualCall(OperationSpec& spec) {
  spec.usual_call = {.symbol = "kernel"};
  std::vector<ops::Term>& terms = spec.usual_call.terms;
  for (const Role& role : spec.roles) terms.push_back({role.name});
  for (const ops::Setting& setting : spec.settings) terms.push_back({setting.name});
  for (const SizeSpec& size : spec.sizes) {
    if (size.formula) continue;
    terms.push_back({size.name});
    if (size.in_use > 0) terms.back().cap = size.in_use;
  }
}

void CompleteSpec(OperationSpec& spec, const std::function<bool(const ops::Sizes&)>& too_large) {
  SetAxesAndSums(spec);
  SetSweep(spec, too_large);
  SetUsualCall(spec);
}

}  // namespace heddle::check
