#pragma once

// Runs one rank of each kind, confined, and collects their traces.

#include <optional>
#include <string>
#include <vector>

#include "heddle/core/confinement.h"
#include "heddle/forecast/options.h"
#include "heddle/forecast/trace.h"
#include "heddle/pyhost/host.h"
#include "heddle/report/progress.h"

namespace heddle::forecast {

struct Observation {
  bool is_measured = false;
  std::vector<Trace> traces;  // By rank.
  std::optional<std::string> untested;
  // The real GPU has run out of memory there, and whether it had as much free as the cluster's.
  std::optional<std::string> exhausted_at;
  bool had_room = false;
  std::vector<std::string> notes;
};

// Python with PyTorch loaded, for a job of one size on one device. What its scripts write
// is thrown away with it.
class Interpreter {
 public:
  // Throws UsageError.
  Interpreter(const Options& options, int nodes, bool hides_gpus, Progress& progress);

  // As its driver names it; empty if PyTorch sees none.
  std::string FindGpu();

  Observation Observe(const Cluster& cluster, bool is_measured);

 private:
  const Options& options_;
  Progress& progress_;
  Confinement confinement_;
  std::optional<pyhost::Host> host_;
};

}  // namespace heddle::forecast
