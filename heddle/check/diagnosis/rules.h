#pragma once

// Each rule runs experiments, and names a cause only if they bear it out on new inputs.

#include "heddle/check/diagnosis/lab.h"

namespace heddle::check {

// matching.cc
struct Match {
  Explanation explanation;
  bool whole = false;  // It accounts for nearly every bad element, not only for a large part.
};
// The known-wrong variant that fits best at `search`, if it also fits at `confirm`.
std::optional<Match> MatchVariants(Lab& lab, const Trial& search, const Trial& confirm);

// tails.cc
Explanation ExplainUnwritten(Lab& lab, const TrialResult& result);
// The base with every long size a multiple of 64.
std::optional<Trial> RoundShape(Lab& lab);
// For wrong values that vanish when a size is a multiple of some tile.
std::optional<Explanation> ExplainTail(Lab& lab, const Trial& small);

// probes.cc
// `has_failed`: the base is the very trial that failed, so that a pass is a variation too.
std::optional<Explanation> ExplainVariation(Lab& lab, bool has_failed);
bool DependsOnPrefill(Lab& lab);
// The inputs whose surroundings reach the output.
std::vector<std::string> InputsOverrun(Lab& lab);
std::optional<Explanation> ExplainCarry(Lab& lab, const Trial& small);
std::optional<Explanation> ExplainBuiltInSize(Lab& lab);
std::optional<Explanation> ExplainPrecision(Lab& lab);

// sanitizer.cc. `tool` is memcheck or racecheck.
std::optional<Explanation> AskSanitizer(Lab& lab, const Trial& trial, const std::string& tool,
                                        bool* worked = nullptr);

// diagnose.cc
// For wrong values. It may change the base's surroundings to those that hide the fault.
// Where the failure was `sharded`, the base has a rank's shape but not its values.
Explanation Diagnose(Lab& lab, bool sharded);

}  // namespace heddle::check
