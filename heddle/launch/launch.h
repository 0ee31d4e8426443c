#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "heddle/core/process.h"
#include "heddle/device/device.h"
#include "heddle/job/fault.h"
#include "heddle/report/progress.h"

namespace heddle::launch {

// The flags of `heddle launch`; docs/launch.md explains them.
struct Options {
  int ranks = 1;  // Of all nodes.
  int nodes = 1;
  std::string script;
  bool is_module = false;
  bool spawns = false;                  // The script runs once, and starts the ranks itself.
  bool has_virtual_local_rank = false;  // Each rank sees only its own GPU.
  std::vector<std::string> arguments;
  std::string python = "python3";
  std::optional<DeviceKind> device;
  int64_t memory = 0;                              // Of each rank's GPU; 0 for no limit.
  std::map<std::string, std::string> environment;  // Replaces the launcher's defaults.

  std::optional<double> timeout;
  bool strict = false;
  std::vector<std::string> waivers;  // As job::ParseWaiver takes them.
  std::set<std::string> checks;      // Of "nan", "drift" and "dtensor".
  std::vector<std::string> sharded;  // Patterns of parameters that "drift" leaves alone.
  bool summary = false;
  Path trace;

  Path record;
  int64_t record_steps = 4;
  std::vector<std::string> record_only;
  int64_t record_bytes = int64_t{8} << 30;  // Of all ranks.
  bool records_compiled = false;
  Path like;  // A recording whose weights and batches the run starts from.

  int output = 1;  // The descriptor that gets the ranks' standard output.
  bool label = false;
  std::set<int> shown_ranks;  // By their places on a node. Empty: all.
  // Called once ranks can take signals. Every byte of the descriptor that it returns is one.
  std::function<int()> take_signals = [] { return -1; };

  int ranks_per_node() const { return ranks / nodes; }
};

struct Report {
  struct Collective {
    std::string operation;
    std::string site;
    std::vector<int> ranks;
    int64_t calls = 0;   // Of the rank that made most.
    int64_t bytes = 0;   // Of all ranks' inputs.
    double seconds = 0;  // From call to result, of the rank that waited longest.
  };

  int ranks = 0;
  std::string device;
  std::optional<job::Fault> fault;
  std::vector<job::Fault> warnings;
  // Why a job that ended well shows nothing about what was asked, and what to do next.
  std::optional<std::string> untested;
  ExitStatus status;  // Of the first rank to fail.
  std::vector<Collective> collectives;
};

// Throws UsageError if an output would replace a file that it must not.
RunFiles FilesOf(const Options& options);

// Runs a Python script as the ranks of a torch.distributed job, and returns when none is left.
// Throws UsageError if it cannot start.
Report Run(const Options& options, Progress& progress = Progress::Silent());

// Empty if there is nothing to tell.
std::string ToText(const Report& report);
std::string ToJson(const Report& report);

}  // namespace heddle::launch
