#include "heddle/check/diagnosis/rules.h"
#include "heddle/core/text.h"

namespace heddle::check {

SanitizerResult AskSanitizer(Experimenter& experimenter, const Trial& trial,
                             harness::SanitizerTool tool) {
  // In units of Operation::Work. More would take minutes under the sanitizer.
  constexpr double kMostWork = 2e9;
  constexpr std::string_view kPrefix = "=========";
  if (!experimenter.on_gpu() || experimenter.operation().Work(trial.problem.sizes) >= kMostWork)
    return {};
  const std::optional<std::string> output = experimenter.kernel().Sanitize(
      tool, trial.problem, MakeInputs(experimenter.operation(), trial, LogicalGpu::Host()));
  if (!output) return {};
  std::vector<std::string> lines;
  for (const std::string_view line : Split(*output, "\n")) {
    if (line.starts_with(kPrefix)) lines.emplace_back(Trim(line.substr(kPrefix.size())));
  }
  for (size_t i = 0; i + 1 < lines.size(); ++i) {
    // Its warnings are about code that relies on a warp's threads keeping step.
    const bool race = lines[i].starts_with("Error: Race reported");
    if (!race && !lines[i].starts_with("Invalid __")) continue;
    Cause cause = Contains(lines[i], " read ") ? Cause::kOutOfBoundsRead : Cause::kOutOfBoundsWrite;
    if (race) cause = Cause::kMissingBarrier;
    return {true,
            ops::Explanation{cause, "compute-sanitizer says: " + lines[i] + " " + lines[i + 1]}};
  }
  return {.has_run = true};
}

}  // namespace heddle::check
