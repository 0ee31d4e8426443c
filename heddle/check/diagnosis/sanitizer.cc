#include "heddle/check/diagnosis/rules.h"
#include "heddle/core/text.h"
#include "heddle/core/thread_pool.h"

namespace heddle::check {
namespace {

SanitizerResult Read(const std::string& output) {
  constexpr std::string_view kPrefix = "=========";
  std::vector<std::string> lines;
  for (const std::string_view line : Split(output, "\n")) {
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

}  // namespace

std::vector<SanitizerResult> AskSanitizers(Experimenter& experimenter, const Trial& trial,
                                           std::span<const harness::SanitizerTool> tools) {
  // In units of Operation::Work. More would take minutes under the sanitizer.
  constexpr double kMostWork = 2e9;
  std::vector<SanitizerResult> results(tools.size());
  if (!experimenter.on_gpu() || experimenter.operation().Work(trial.problem.sizes) >= kMostWork)
    return results;
  const ops::Inputs inputs = MakeInputs(experimenter.operation(), trial, LogicalGpu::Host());
  ParallelFor(std::ssize(tools), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      if (const auto output = experimenter.kernel().Sanitize(tools[i], trial.problem, inputs))
        results[i] = Read(*output);
    }
  });
  return results;
}

SanitizerResult AskSanitizer(Experimenter& experimenter, const Trial& trial,
                             harness::SanitizerTool tool) {
  return AskSanitizers(experimenter, trial, {&tool, 1})[0];
}

}  // namespace heddle::check
