#include <fmt/format.h>

#include <utility>

#include "heddle/check/diagnosis/rules.h"
#include "heddle/core/text.h"

namespace heddle::check {
namespace {

// For values that are wrong in the same way on every run, whatever surrounds the tensors.
std::optional<Explanation> ExplainValues(Lab& lab) {
  const bool ordinary = lab.kind() == "normal";
  if (auto extreme = ordinary ? std::nullopt : lab.operation().Probe(lab)) return extreme;
  const Trial small = lab.Shrink(Symptom::kWrong, true);
  const std::optional<Match> match = MatchVariants(lab, small, lab.base());
  // At one shape, a sum that stops early cannot be told from one that drops its last tile.
  if (match && match->whole && match->explanation.cause != "partial_reduction")
    return match->explanation;
  if (auto tail = ExplainTail(lab, small)) return tail;
  if (match && match->whole) return match->explanation;
  // Where there are no tails, a fault shows free of any second one in them.
  if (const std::optional<Trial> round = RoundShape(lab)) {
    if (const auto alone = MatchVariants(lab, *round, *round); alone && alone->whole)
      return alone->explanation;
  }
  if (auto race = AskSanitizer(lab, small, "racecheck")) return race;
  if (auto probed = ordinary ? lab.operation().Probe(lab) : std::nullopt) return probed;
  if (auto carry = ExplainCarry(lab, small)) return carry;
  if (match) return match->explanation;
  if (auto built_in = ExplainBuiltInSize(lab)) return built_in;
  // What is left after allowing for a fitted factor is small too, and means nothing.
  return lab.base().assumed.empty() ? ExplainPrecision(lab) : std::nullopt;
}

}  // namespace

Explanation Diagnose(Lab& lab, bool sharded) {
  Surroundings& surroundings = lab.base().surroundings;
  const bool was_tight = std::exchange(surroundings.tight, false);
  if (auto variation = ExplainVariation(lab, !sharded && !was_tight)) {
    // The sanitizer can add the lines.
    const std::optional<Explanation> race =
        AskSanitizer(lab, lab.Shrink(Symptom::kWrong, true), "racecheck");
    return race ? *race : *variation;
  }
  lab.base().repeats = 1;
  if (!surroundings.prefill && DependsOnPrefill(lab)) {
    surroundings.prefill = 0;
    return {.cause = "output_not_initialised",
            .detail = "The result depends on what out held on entry.",
            .suspects = {lab.base().problem.output().name}};
  }
  const std::vector<std::string> overrun =
      surroundings.zero_fences == 0 ? InputsOverrun(lab) : std::vector<std::string>();
  surroundings.zero_fences = overrun.empty() ? surroundings.zero_fences : ~0U;
  // A wrong stride or mask also reads out of bounds, and is then the better answer.
  if (auto explanation = overrun.empty() || lab.Shows(lab.base(), Symptom::kWrong)
                             ? ExplainValues(lab)
                             : std::nullopt)
    return *explanation;
  if (!overrun.empty()) {
    return {.cause = "out_of_bounds_read",
            .detail =
                fmt::format("The result depends on the memory around {}.", Join(overrun, " and ")),
            .suspects = overrun};
  }
  return {
      .cause = "unknown",
      .detail =
          "The values differ by more than rounding can explain, and match no known kind of fault."};
}

}  // namespace heddle::check
