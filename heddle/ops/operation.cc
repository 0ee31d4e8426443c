#include "heddle/ops/operation.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/core/text.h"

namespace heddle::ops {

const SizeSpec* OperationSpec::FindSize(std::string_view size) const {
  const auto found = std::ranges::find(sizes, size, &SizeSpec::name);
  return found == sizes.end() ? nullptr : &*found;
}

double CountElements(const std::vector<Role>& roles, const Sizes& sizes) {
  double elements = 0;
  for (const Role& role : roles) {
    double own = 1;
    for (const std::string& dim : role.dims) own *= static_cast<double>(sizes.at(dim));
    elements += own;
  }
  return elements;
}

std::string FormatSizes(const Operation& operation, const Sizes& sizes,
                        std::string_view separator) {
  std::vector<std::string> words;
  for (const SizeSpec& size : operation.spec().sizes) {
    if (size.formula) continue;
    if (!size.same_as.empty() && sizes.at(size.same_as) == sizes.at(size.name)) continue;
    words.push_back(fmt::format("{}={}", size.name, sizes.at(size.name)));
  }
  return Join(words, separator);
}

}  // namespace heddle::ops
