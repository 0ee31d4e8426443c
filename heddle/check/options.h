// Public.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "heddle/core/path.h"
#include "heddle/device/device.h"

namespace heddle {

// The flags of `heddle check`; docs/check.md explains them. Empty text means the default.
struct CheckOptions {
  Path kernel;  // A source, a shared library or file.py:function. Empty: heddle's own kernel.
  std::string op;
  std::string call;
  std::string shape;
  std::string dtype;
  std::string layout;
  std::string activation;
  std::string mesh;
  std::optional<DeviceKind> device;
  std::optional<DeviceKind> pointers;  // Whose memory the kernel takes; by default its device's.
  std::optional<int64_t> memory_cap;   // For each rank.
  std::vector<std::string> compiler_flags;
  std::vector<Path> extra_sources;
  // For a bare __global__ function: C expressions of the sizes, with commas between x, y and z.
  std::string grid;
  std::string block;
  std::string shared;
  std::optional<double> atol;
  std::optional<double> rtol;
  Path inputs;  // The user's own tensors, in place of the sweep.
  Path save;    // A folder for the first finding's tensors and a reproducer.
  bool sanitize = true;
  bool huge = false;
  std::optional<double> timeout;  // Seconds for one call; by default it follows the work.
  uint64_t seed = 0;
  bool thorough = false;
  // The heddle program, which hosts the kernel in a child process. By default the one beside the
  // running program, or else on PATH.
  Path program;

  std::string python = "python3";
  std::string reference;               // As file.py:function, in place of `op`.
  std::vector<std::string> arguments;  // The reference's, such as "x[tokens,dim]".
  std::vector<std::string> vary;       // Such as "num_warps=1,4".
  std::vector<std::string> outputs;    // The reference's results, such as "mean[tokens]".
  bool gradients = true;
  std::string make_inputs;  // As file.py:function.
  Path problem;             // One of KernelBench, in place of `op`.
  bool time = false;
};

}  // namespace heddle
