#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <vector>

namespace heddle::cpu_gpus {

// What an operator returns, as tensors without memory. PyTorch's meta device works that out.
struct ResultForms {
  std::vector<c10::IValue> results;
  // The tensors among the arguments, in order. Those for `out` have been resized.
  std::vector<at::Tensor> arguments;
};

// Null if they depend on values, as those of `nonzero` do, or if the arguments are wrong.
const ResultForms* FormsOf(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments);

// Real tensors of those forms. New ones are not filled.
std::vector<c10::IValue> Realise(const ResultForms& forms,
                                 const std::vector<at::Tensor>& arguments);

}  // namespace heddle::cpu_gpus
