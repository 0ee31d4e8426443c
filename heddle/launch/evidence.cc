#include "heddle/launch/evidence.h"

#include <fmt/format.h>

namespace heddle::launch {

std::optional<std::string> WhyUntested(const Options& options, const Report& report,
                                       const Evidence& evidence) {
  // A job that has failed has given its answer.
  if (report.fault || !report.status.ok()) return std::nullopt;
  if (options.ranks > 1 && !evidence.has_joined) {
    return fmt::format(
        "none of the {} ranks joined a process group and used it, so they ran as separate programs "
        "and nothing between them was tested. Call torch.distributed.init_process_group in the "
        "script, or ask the framework for several GPUs.",
        options.ranks);
  }
  // `--check all` asks only for the checks that apply to the job.
  const bool asks_for_drift = options.checks.contains("drift") && !options.checks.contains("all");
  if (asks_for_drift && !evidence.has_compared_replicas) {
    return "--check drift compared no replicas. It needs several ranks, a step of a "
           "torch.optim optimizer, and parameters that DDP or DTensor replicates, that start "
           "equal, or whose gradients a reduction makes equal.";
  }
  if (!options.record.empty() && !evidence.has_recorded) {
    return "no module's result and no optimizer's step was recorded. Call an nn.Module, or widen "
           "--record-only or --record-size.";
  }
  return std::nullopt;
}

}  // namespace heddle::launch
