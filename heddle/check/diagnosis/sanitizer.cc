#include "heddle/check/diagnosis/rules.h"
#include "heddle/core/text.h"

namespace heddle::check {

std::optional<Explanation> AskSanitizer(Lab& lab, const Trial& trial, const std::string& tool,
                                        bool* worked) {
  const bool affordable = lab.on_gpu() && lab.operation().Work(trial.problem.sizes) < 2e9;
  const auto printed =
      affordable ? lab.kernel().Sanitize(tool, trial.problem,
                                         MakeInputs(lab.operation(), trial, LogicalGpu::Host()))
                 : std::nullopt;
  if (worked != nullptr) *worked = printed.has_value();
  const std::string output = printed.value_or("");
  std::vector<std::string> lines;
  for (const std::string_view line : Split(output, "\n")) {
    if (line.starts_with("=========")) lines.emplace_back(Trim(line.substr(9)));
  }
  for (size_t i = 0; i + 1 < lines.size(); ++i) {
    // Its warnings are about code that relies on a warp's threads keeping step.
    const bool race = lines[i].starts_with("Error: Race reported");
    if (!race && !lines[i].starts_with("Invalid __")) continue;
    return Explanation{.cause = race                           ? "missing_barrier"
                                : Contains(lines[i], " read ") ? "out_of_bounds_read"
                                                               : "out_of_bounds_write",
                       .detail = "compute-sanitizer says: " + lines[i] + " " + lines[i + 1]};
  }
  return std::nullopt;
}

}  // namespace heddle::check
