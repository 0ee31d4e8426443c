#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace heddle::cpu_gpus {

// For one call of a CPU kernel: its GPU tensors as CPU tensors of the same memory, and the way
// back.
class CpuViews {
 public:
  at::Tensor Of(const at::Tensor& on_gpu);

  // Passes on what the kernel has done to the views' sizes and storages, as it does for `out`.
  void WriteBack();

  // A view gives its own tensor, and any other result becomes a tensor of `gpu`.
  at::Tensor ToGpu(const at::Tensor& result, c10::Device gpu);

 private:
  template <typename T>
  struct Pair {
    T on_gpu, on_cpu;
  };

  c10::Storage ViewOf(const c10::Storage& on_gpu);
  c10::Storage ToGpu(const c10::Storage& on_cpu, c10::Device gpu);

  std::vector<Pair<at::Tensor>> tensors_;
  std::vector<Pair<c10::Storage>> storages_;
};

}  // namespace heddle::cpu_gpus
