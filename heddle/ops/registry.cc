#include "heddle/ops/registry.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/core/error.h"
#include "heddle/core/text.h"

namespace heddle::ops {

// One line for each operation: the function that its file defines. A macro lets that line both
// declare and list it. Files cannot register themselves, since a linker drops those of a static
// library that nothing refers to.
// clang-format off
#define HEDDLE_OPERATIONS(X) \
  X(AttentionOperation)      \
  X(GatedMlpOperation)       \
  X(MatmulOperation)         \
  X(RmsNormOperation)        \
  X(LayerNormOperation)      \
  X(SoftmaxOperation)
// clang-format on

#define HEDDLE_DECLARE(function) const Operation& function();
HEDDLE_OPERATIONS(HEDDLE_DECLARE)

const std::vector<const Operation*>& AllOperations() {
#define HEDDLE_LIST(function) &(function)(),
  static const std::vector<const Operation*> kAll{HEDDLE_OPERATIONS(HEDDLE_LIST)};
  return kAll;
}

std::vector<const Operation*> OperationsFor(std::string_view function) {
  const std::string word = ReplaceAll(Lower(function), "_", "");
  std::vector<const Operation*> operations = AllOperations();
  std::ranges::stable_partition(
      operations, [&](const Operation* one) { return Contains(word, one->spec().name); });
  return operations;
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

std::set<std::string> ExtrasOf(const Operation& operation) {
  const auto* extensible = dynamic_cast<const ExtensibleOperation*>(&operation);
  return extensible != nullptr ? extensible->Extras() : std::set<std::string>();
}

const Operation& WithExtras(const Operation& operation, const std::set<std::string>& named) {
  const auto* extensible = dynamic_cast<const ExtensibleOperation*>(&operation);
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): operations are never temporaries.
  return extensible != nullptr ? extensible->With(named) : operation;
}

}  // namespace heddle::ops
