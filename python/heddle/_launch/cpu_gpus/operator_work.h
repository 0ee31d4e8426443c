#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <string_view>

namespace heddle::cpu_gpus {

// What CUDA's kernel for one call of an operator has to do.
struct OperatorWork {
  // Which of a GPU's rates apply; heddle/forecast/kernel_time.cc has the list. Empty: no kernel.
  std::string_view kind;
  double flops = 0;
  double bytes = 0;
  int64_t scratch_bytes = 0;  // It allocates these, and frees them as it returns.
};

OperatorWork WorkOf(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments,
                    c10::ArrayRef<c10::IValue> results);

// Without the elements that a broadcast repeats.
int64_t DistinctElements(const at::Tensor& tensor);

}  // namespace heddle::cpu_gpus
