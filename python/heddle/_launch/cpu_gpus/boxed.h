#pragma once

// Helpers for kernels that serve many operators.

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <algorithm>
#include <string_view>
#include <vector>

namespace heddle::cpu_gpus {

using Names = std::vector<std::string_view>;

inline bool IsAmong(const Names& names, std::string_view name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

// Replaces each tensor in `value`, also within a list, by what `change` gives for it.
template <typename Change>
void MapTensors(c10::IValue& value, const Change& change) {
  if (value.isTensor() && value.toTensor().defined()) {
    value = change(value.toTensor());
  } else if (value.isTensorList() || value.isOptionalTensorList()) {
    const c10::impl::GenericList list = value.toList().copy();
    for (size_t i = 0; i < list.size(); ++i) {
      c10::IValue element = list.get(i);
      MapTensors(element, change);
      list.set(i, std::move(element));
    }
    value = list;
  }
}

inline std::vector<at::Tensor> TensorsIn(c10::ArrayRef<c10::IValue> values) {
  std::vector<at::Tensor> found;
  for (c10::IValue value : values)
    MapTensors(value, [&](const at::Tensor& tensor) { return found.emplace_back(tensor); });
  return found;
}

inline bool IsWritten(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

// The CPU's kernel of such an operator touches no element, so it takes any device.
inline bool ChangesOnlyForm(const c10::FunctionSchema& schema) {
  const bool is_view = !schema.returns().empty() && schema.returns()[0].alias_info() != nullptr &&
                       !IsWritten(schema.returns()[0]);
  const bool sets_storage = schema.name() == "aten::set_" && !schema.overload_name().empty();
  return is_view || sets_storage || IsAmong({"aten::resize_", "aten::is_set_to"}, schema.name());
}

// While it lives, PyTorch does not warn that kernels are replaced.
class Silence final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}

  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

}  // namespace heddle::cpu_gpus
