#pragma once

#include <atomic>
#include <optional>

#include "heddle/core/confinement.h"
#include "heddle/pyhost/host.h"
#include "heddle/reduce/reduce.h"
#include "heddle/reduce/workspace.h"

namespace heddle::reduce {

// Runs candidates, each confined to a scratch folder and under caps on time, output and memory.
// There is a lane for each job; calls on different lanes may come from different threads.
class Runner {
 public:
  Runner(const ReduceOptions& options, const std::vector<Path>& outputs, std::string_view source,
         Progress& progress);

  // Whether candidates are Python scripts that heddle itself starts.
  bool runs_python() const { return options_.cmd.empty() && options_.test.empty(); }
  std::string backend() const;
  Confinement& confinement() { return confinement_; }
  bool is_forking() const { return forking_; }
  int64_t starts() const { return starts_; }

  // From now on Run forks from an interpreter that has imported `modules`. Throws Error.
  void StartForking(const std::vector<std::string>& modules, Progress& progress);
  void StopForking();

  CommandResult Run(int lane, std::string_view file, double seconds);
  // Never through the fork server.
  CommandResult RunFresh(int lane, std::string_view file, double seconds);
  // The command of --still-passes.
  CommandResult RunControl(int lane, std::string_view file, double seconds);
  // On lane 0, with the tracer in `mode`. Returns the run, and the tracer's facts. Throws Error.
  std::pair<CommandResult, std::string> RunTraced(std::string_view file, std::string_view mode,
                                                  double seconds);

  // Candidates may print a few times what the original does.
  void CalibrateOutputCap() { output_cap_ = std::max<int64_t>(16 << 20, 4 * most_output_); }

 private:
  Command CommandIn(int lane, const Path& folder, std::vector<std::string> argv) const;
  CommandResult RunShell(int lane, std::string_view file, const std::string& command,
                         double seconds);
  CommandResult RunForked(int lane, std::string_view file, const std::string& prelude,
                          double seconds);
  void StartHost(const std::vector<std::string>& modules);
  const Path& Prepare(int lane, std::string_view file);
  std::vector<std::string> ScriptArguments() const;
  CommandResult Supervise(Child& child, double seconds);

  const ReduceOptions& options_;
  Confinement confinement_;  // It has one more lane, for the fork server.
  Neighbours neighbours_;
  std::vector<Workspace> workspaces_;
  std::optional<pyhost::Host> host_;
  std::vector<Channel> lanes_;
  bool forking_ = false;
  int64_t memory_cap_;
  int64_t output_cap_ = int64_t{64} << 30;
  std::atomic<int64_t> most_output_ = 0;
  std::atomic<int64_t> starts_ = 0;
};

}  // namespace heddle::reduce
