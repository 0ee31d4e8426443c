#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "heddle/check/diagnosis/rules.h"
#include "heddle/check/reference_inputs.h"
#include "heddle/core/text.h"
#include "heddle/kernels/copy.h"

namespace heddle::check {
namespace {

// For a kernel that fails where some inputs are minus infinity: is it right once those are finite?
std::optional<ops::Explanation> ExplainMasks(Experimenter& experimenter) {
  // So far below any draw that it acts as a mask, and small enough for f16.
  constexpr double kFiniteMask = -1000;
  const auto masked = experimenter.Run(experimenter.base());
  if (!masked || !masked->wrong.worst || std::isfinite(masked->wrong.worst->actual))
    return std::nullopt;
  ops::Inputs inputs = masked->inputs;
  std::vector<std::string> names;
  for (size_t role = 0; role < inputs.size(); ++role) {
    if (compare::IsFinite(Cast(inputs[role], DType::kF64))) continue;
    inputs[role] = Map(BinaryOp::kMax, inputs[role], kFiniteMask);
    names.push_back(experimenter.base().problem.roles[role].name);
  }
  Trial finite = experimenter.base();
  finite.given = std::make_shared<const ops::Inputs>(std::move(inputs));
  if (names.empty() || !experimenter.IsRight(finite)) return std::nullopt;
  return ops::Explanation{
      .cause = Cause::kMinusInfinity,
      .detail = fmt::format(
          "It is not finite where {} holds minus infinity, and right with {} in its place.",
          Join(names, " or "), kFiniteMask),
      .suspects = names,
      .inputs_to_avoid = {experimenter.kind()}};
}

// Whether the failure goes away on normal inputs of the very same shape.
bool IsRightOnNormalInputs(Experimenter& experimenter) {
  Trial ordinary = experimenter.base();
  ordinary.inputs = "normal";
  return experimenter.IsRight(ordinary);
}

// For a kernel that fails with NaN in the slots that the reference does not read.
std::optional<ops::Explanation> ExplainUnusedSlots(Experimenter& experimenter) {
  if (experimenter.kind() != kUnreadKind || !IsRightOnNormalInputs(experimenter))
    return std::nullopt;
  return ops::Explanation{
      .cause = Cause::kUnusedSlotRead,
      .detail =
          "It is right until the slots that the reference never reads hold NaN, as padding or "
          "a cache's free pages may. Mask the load: multiplying by 0 keeps a NaN.",
      .inputs_to_avoid = {experimenter.kind()}};
}

// For values that are wrong in the same way on every run, whatever surrounds the tensors.
std::optional<ops::Explanation> ExplainValues(Experimenter& experimenter) {
  if (auto slots = ExplainUnusedSlots(experimenter)) return slots;
  if (auto masks = ExplainMasks(experimenter)) return masks;
  const bool ordinary = experimenter.kind() == "normal";
  if (auto extreme = ordinary ? std::nullopt : experimenter.operation().Probe(experimenter))
    return extreme;
  const Trial small = experimenter.Shrink(Symptom::kWrong, ShrinkGoal::kRevealing);
  const std::optional<Match> match = MatchVariants(experimenter, small, experimenter.base());
  // At one shape, a sum that stops early cannot be told from one that drops its last tile.
  // And extreme inputs may give every row the same result, so that any error fits a factor.
  if (match && match->whole && match->explanation.cause != Cause::kPartialReduction &&
      (ordinary || match->explanation.cause != Cause::kWrongScale))
    return match->explanation;
  if (auto tail = ExplainTail(experimenter, small)) return tail;
  if (match && match->whole) return match->explanation;
  // Where there are no tails, a fault shows free of any second one in them.
  if (const std::optional<Trial> round = RoundShape(experimenter)) {
    if (const auto alone = MatchVariants(experimenter, *round, *round); alone && alone->whole)
      return alone->explanation;
  }
  if (auto race = AskSanitizer(experimenter, small, harness::SanitizerTool::kRacecheck).fault)
    return race;
  if (auto probed = ordinary ? experimenter.operation().Probe(experimenter) : std::nullopt)
    return probed;
  if (auto carry = ExplainCarry(experimenter, small)) return carry;
  if (auto built_in = ExplainBuiltInSize(experimenter)) return built_in;
  if (match) return match->explanation;
  // What is left after allowing for a fitted factor is small too, and means nothing.
  return experimenter.base().assumed.empty() ? ExplainPrecision(experimenter) : std::nullopt;
}

// What sets an unexplained failure apart from trials that pass, or "".
std::string HintOfCircumstance(Experimenter& experimenter) {
  if (!experimenter.base().given && experimenter.kind() != "normal" &&
      IsRightOnNormalInputs(experimenter))
    return fmt::format(" It is right on normal inputs, and wrong on {} ones.", experimenter.kind());
  // A dim of length 1 may have any stride, and makes a transposed tensor count as contiguous.
  for (const std::string& size : experimenter.MovableSizes(true)) {
    if (experimenter.base().problem.size(size) == 1 &&
        experimenter.IsRight(experimenter.At({{size, 2}})) &&
        experimenter.IsRight(experimenter.At({{size, 3}})))
      return fmt::format(" It is wrong at {0}=1, and right at {0}=2 and {0}=3.", size);
  }
  return {};
}

ops::Explanation ExplainWrong(Experimenter& experimenter, bool sharded,
                              std::span<const Trial> passed) {
  harness::BufferSetup& buffers = experimenter.base().buffers;
  const std::optional<ops::Explanation> variation = ExplainVariation(experimenter, !sharded);
  buffers.guard_pages = false;
  if (variation) {
    // The sanitizer can add the lines.
    const std::optional<ops::Explanation> race =
        AskSanitizer(experimenter, experimenter.Shrink(Symptom::kWrong, ShrinkGoal::kRevealing),
                     harness::SanitizerTool::kRacecheck)
            .fault;
    return race ? *race : *variation;
  }
  experimenter.base().repeats = 1;
  if (auto history = ExplainHistory(experimenter, passed)) return *history;
  if (!buffers.prefill && DependsOnPrefill(experimenter)) {
    buffers.prefill = 0;
    return {.cause = Cause::kOutputNotInitialised,
            .detail = "The result depends on what out held on entry.",
            .suspects = {experimenter.base().problem.output().name}};
  }
  const std::vector<std::string> overrun =
      buffers.zero_fences == 0 ? InputsOverrun(experimenter) : std::vector<std::string>();
  if (!overrun.empty()) buffers.zero_fences = ~0U;
  // A wrong stride or mask also reads out of bounds, and is then the better answer.
  if (auto explanation = overrun.empty() || experimenter.Shows(experimenter.base(), Symptom::kWrong)
                             ? ExplainValues(experimenter)
                             : std::nullopt)
    return *explanation;
  if (!overrun.empty()) {
    return {.cause = Cause::kOutOfBoundsRead,
            .detail =
                fmt::format("The result depends on the memory around {}.", Join(overrun, " and ")),
            .suspects = overrun};
  }
  return {
      .cause = Cause::kUnknown,
      .detail =
          "The values differ by more than rounding can explain, and match no known kind of fault." +
          HintOfCircumstance(experimenter)};
}

ops::Explanation ExplainHoles(Experimenter& experimenter, const TrialResult& result) {
  const auto local = experimenter.Run(experimenter.base());
  ops::Explanation explanation = ExplainUnwritten(experimenter, local ? *local : result);
  if (explanation.cause == Cause::kOutputUnwritten && result.wrong.count > 0 &&
      explanation.caps.empty()) {
    // An output that is indexed wrongly has holes as well.
    Trial trial = experimenter.base();
    trial.buffers.zero_fences = ~0U;
    const auto match = MatchVariants(experimenter, trial, trial);
    if (match && match->whole && !match->explanation.suspects.empty() &&
        match->explanation.suspects.back() == trial.problem.output().name)
      return {match->explanation.cause, match->explanation.detail};
    if (auto built_in = ExplainBuiltInSize(experimenter)) return *built_in;
  }
  // A grid that has rounded down to no blocks is refused too, and the rounding is the cause then.
  if (!result.remark.empty() && result.unwritten.count == result.unwritten.compared &&
      explanation.cause != Cause::kFloorDivision)
    return {Cause::kLaunchRefused, "Nothing was written. " + result.remark + "."};
  if (!result.remark.empty()) explanation.detail += " " + result.remark + ".";
  return explanation;
}

// For a crash, a hang or a stray access, which need no experiment.
ops::Explanation ExplainOutcome(const harness::Outcome& outcome) {
  const std::string ending =
      outcome.end == harness::Outcome::End::kReturned ? "" : Capitalised(outcome.message) + ".";
  if (outcome.out_of_bounds.empty())
    return {outcome.end == harness::Outcome::End::kHung ? Cause::kHang : Cause::kCrash, ending};
  const harness::OutOfBoundsAccess& access = outcome.out_of_bounds[0];
  return {access.is_write ? Cause::kOutOfBoundsWrite : Cause::kOutOfBoundsRead,
          std::string(Trim("It " + access.Describe() + ". " + ending)),
          {access.role}};
}

}  // namespace

ops::Explanation Diagnose(Experimenter& experimenter, const TrialResult& result, Symptom symptom,
                          bool sharded, std::span<const Trial> passed) {
  if (experimenter.base().has_view()) {
    Trial plain = experimenter.base();
    plain.buffers.view = harness::BufferSetup::View::kContiguous;
    if (experimenter.IsRight(plain)) {
      return {Cause::kWrongStride,
              fmt::format("It is right on contiguous inputs, and wrong on the same values {}: it "
                          "ignores a stride, or uses another tensor's.",
                          experimenter.base().Describe())};
    }
  }
  if (experimenter.base().buffers.delays_side_work && symptom != Symptom::kAborted) {
    Trial patient = experimenter.base();
    patient.buffers.delays_side_work = false;
    if (experimenter.IsRight(patient) && !experimenter.IsRight(experimenter.base())) {
      return {Cause::kUnfinishedWork,
              "It is right only if its other streams and threads are quick. They must wait for the "
              "caller's stream, and the caller for them."};
    }
  }
  if (symptom == Symptom::kWrong) return ExplainWrong(experimenter, sharded, passed);
  if (symptom == Symptom::kUnwritten) return ExplainHoles(experimenter, result);
  return ExplainOutcome(
      (symptom == Symptom::kAborted ? result.aborted : result.out_of_bounds)->outcome);
}

}  // namespace heddle::check
