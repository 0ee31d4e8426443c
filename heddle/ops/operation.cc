#include "heddle/ops/operation.h"

#include <fmt/format.h>

#include "heddle/core/text.h"

namespace heddle::ops {

const SizeSpec* Operation::FindSize(std::string_view name) const {
  for (const SizeSpec& size : spec_.sizes) {
    if (size.name == name) return &size;
  }
  return nullptr;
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
