#pragma once

#include <optional>
#include <string>
#include <vector>

#include "heddle/check/options.h"
#include "heddle/check/reference.h"
#include "heddle/compare/report.h"
#include "heddle/core/run_files.h"
#include "heddle/harness/options.h"
#include "heddle/mesh/mesh_shape.h"
#include "heddle/ops/signature.h"

namespace heddle::check {

// CheckOptions, parsed. Nothing behind this reads the options' text.
struct Request {
  // Opens no file. Throws UsageError for text that cannot be read, and for flags that clash.
  explicit Request(const CheckOptions& options);

  MeshShape MeshOrOneRank() const { return mesh.value_or(MeshShape({1})); }
  bool has_problem() const { return kernel && !kernel->problem.empty(); }
  // Throws UsageError if an output would replace a file that it must not.
  RunFiles Files() const;

  std::optional<harness::KernelFile> kernel;  // Without one, heddle's own is checked.
  std::optional<Reference> reference;
  ops::SignatureOptions signature;
  harness::WorkerOptions worker;
  // Each combination of the values of --vary. A single check has its own in `kernel`.
  std::vector<std::vector<harness::Override>> combinations;
  std::optional<MeshShape> mesh;
  std::optional<int64_t> memory_cap;
  Path inputs;
  Path save;
  bool gradients;
  bool huge;
  bool thorough;
  bool time;
  // For all but the first setting of --vary that is timed: the sizes at which that one was.
  std::optional<NamedSizes> timed_shape;
  uint64_t seed;
  // Only for the command that reruns a finding, which keeps the user's own spelling.
  CheckOptions as_written;
};

}  // namespace heddle::check
