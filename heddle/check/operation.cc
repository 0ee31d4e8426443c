#include "heddle/check/operation.h"

#include <fmt/format.h>

#include "heddle/core/error.h"
#include "heddle/core/text.h"

namespace heddle::check {

const Operation& AttentionOperation();
const Operation& GatedMlpOperation();
const Operation& MatmulOperation();
const Operation& RmsNormOperation();
const Operation& SoftmaxOperation();

const std::vector<const Operation*>& AllOperations() {
  static const std::vector<const Operation*> kAll = {&AttentionOperation(), &GatedMlpOperation(),
                                                     &MatmulOperation(), &RmsNormOperation(),
                                                     &SoftmaxOperation()};
  return kAll;
}

const Operation& FindOperation(std::string_view name) {
  std::vector<std::string> known;
  for (const Operation* operation : AllOperations()) {
    if (operation->spec().name == name) return *operation;
    known.push_back(operation->spec().name);
  }
  throw UsageError(
      fmt::format("unknown operation '{}'. The operations are {}; for any other, check a Python "
                  "function against a --reference.",
                  name, Join(known, ", ")));
}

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
    if (!size.same_as.empty() && sizes.at(size.same_as) == sizes.at(size.name)) continue;
    words.push_back(fmt::format("{}={}", size.name, sizes.at(size.name)));
  }
  return Join(words, separator);
}

}  // namespace heddle::check
