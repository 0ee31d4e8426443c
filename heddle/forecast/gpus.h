#pragma once

// The GPUs that a forecast can be for. docs/forecast.md has the source of each figure.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace heddle::forecast {

struct Gpu {
  std::string_view name;   // As in a report: "H100".
  std::string_view model;  // As the driver gives it.
  int major;               // Of its compute capability.
  double memory_gib;       // As PyTorch sees it.

  // The data sheet's figures, in GB/s and dense TFLOP/s.
  double memory_rate;
  double tensor_rate;  // For 16 bits. tf32 has half of it, and 8 bits twice.
  double f32_rate;
  double pcie_rate;

  // The shares of `tensor_rate` that large products reach within a training step.
  double gemm_share;
  double attention_share;

  // NCCL's bus bandwidth within a node of eight, and the rate of one GPU's network card, in GB/s.
  double ring_rate;
  double all_reduce_rate;
  double network_rate;

  std::string WithArticle() const;
};

std::vector<std::string> GpuNames();

// Throws UsageError.
const Gpu& GpuNamed(std::string_view name);

// Null unless `model` is one of these GPUs. Cards for PCIe have other rates.
const Gpu* GpuOfModel(std::string_view model);

}  // namespace heddle::forecast
