#pragma once

#include <ATen/core/Tensor.h>

namespace heddle::cpu_gpus {

// Whether operators on it are skipped, as those on large tensors are for `heddle forecast`.
bool IsSkipped(const at::Tensor& tensor);

}  // namespace heddle::cpu_gpus
