#pragma once

#include <optional>
#include <string>
#include <vector>

#include "heddle/core/confinement_options.h"
#include "heddle/device/device.h"
#include "heddle/forecast/gpus.h"

namespace heddle::forecast {

// The flags of `heddle forecast`; docs/forecast.md explains them.
struct Options {
  int ranks_per_node = 1;
  std::vector<int> nodes{1};  // There is a forecast for each.
  std::string script;
  bool is_module = false;
  std::vector<std::string> arguments;
  std::string python = "python3";
  std::optional<DeviceKind> device;
  const Gpu* gpu = nullptr;  // By default the one that is here, or else an H100.
  std::optional<int64_t> memory;
  Path fabric;
  double timeout = 600;  // For the set-up, and for each step.
  ConfinementOptions confinement;
};

// The cluster that a forecast is for.
struct Cluster {
  const Gpu* gpu = nullptr;
  int nodes = 1;
  int ranks_per_node = 1;
  int64_t memory = 0;  // Of one GPU.

  int ranks() const { return nodes * ranks_per_node; }
  // What CUDA's context and NCCL take beside PyTorch's allocator. NCCL's share is an assumption.
  int64_t overhead() const { return (int64_t{700} << 20) + (ranks() > 1 ? int64_t{1} << 30 : 0); }
};

}  // namespace heddle::forecast
