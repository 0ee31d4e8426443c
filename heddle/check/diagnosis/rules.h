#pragma once

// Each rule runs experiments, and names a cause only if they bear it out on new inputs.

#include "heddle/check/diagnosis/experimenter.h"
#include "heddle/compare/differences.h"

namespace heddle::check {

// matching.cc
struct Match {
  ops::Explanation explanation;
  bool whole = false;  // It accounts for nearly every bad element, not only for a large part.
};
// The known-wrong variant that fits best at `search`, if it also fits at `confirm`.
std::optional<Match> MatchVariants(Experimenter& experimenter, const Trial& search,
                                   const Trial& confirm);

// tails.cc
ops::Explanation ExplainUnwritten(Experimenter& experimenter, const TrialResult& result);
// The base with every tiled size a multiple of the usual tiles.
std::optional<Trial> RoundShape(Experimenter& experimenter);
// For wrong values that vanish when a size is a multiple of some tile.
std::optional<ops::Explanation> ExplainTail(Experimenter& experimenter, const Trial& small);

// probes.cc
// `has_failed`: the base is the very trial that failed, so that a pass is a variation too.
std::optional<ops::Explanation> ExplainVariation(Experimenter& experimenter, bool has_failed);
// For a kernel whose result depends on the calls before it. `passed` are the trials that it has
// passed.
std::optional<ops::Explanation> ExplainHistory(Experimenter& experimenter,
                                               std::span<const Trial> passed);
bool DependsOnPrefill(Experimenter& experimenter);
// The inputs around which the kernel reads memory that reaches the output.
std::vector<std::string> InputsOverrun(Experimenter& experimenter);
std::optional<ops::Explanation> ExplainCarry(Experimenter& experimenter, const Trial& small);
std::optional<ops::Explanation> ExplainBuiltInSize(Experimenter& experimenter);
std::optional<ops::Explanation> ExplainPrecision(Experimenter& experimenter);

// sanitizer.cc
struct SanitizerResult {
  bool has_run = false;
  std::optional<ops::Explanation> fault;
};
SanitizerResult AskSanitizer(Experimenter& experimenter, const Trial& trial,
                             harness::SanitizerTool tool);
// The tools run side by side, since each spends most of its time on starting.
std::vector<SanitizerResult> AskSanitizers(Experimenter& experimenter, const Trial& trial,
                                           std::span<const harness::SanitizerTool> tools);

// diagnose.cc
// For one symptom of `result`. It may change the base's buffers to those that hide the fault.
// Where the failure was `sharded`, the base has a rank's shape but not its values.
ops::Explanation Diagnose(Experimenter& experimenter, const TrialResult& result, Symptom symptom,
                          bool sharded, std::span<const Trial> passed);

}  // namespace heddle::check
