#include "heddle/check/known_faults.h"

#include <numeric>

namespace heddle::check {

std::optional<Trial> KnownFaults::Adapt(Trial trial) const {
  if (avoided_inputs_.contains(trial.inputs)) return std::nullopt;
  trial.assumed = assumed_;
  trial.buffers.prefill = buffers_.prefill;
  trial.buffers.zero_fences = buffers_.zero_fences;
  return trial;
}

bool KnownFaults::Add(Symptom symptom, const ops::Explanation& explanation,
                      const harness::BufferSetup& hiding) {
  const Cause cause = explanation.cause;
  // A second symptom that has no cause of its own is most likely the first fault's doing.
  const bool is_new = !causes_.contains(cause) && (cause != Cause::kUnknown || !has_wrong_values_);
  if (is_new) causes_.insert(cause);
  if (symptom == Symptom::kWrong) has_wrong_values_ = true;
  if (!AllowFor(explanation, hiding) || (!is_new && explanation.multiples.empty()))
    unavoidable_.insert(symptom);
  // Holes from wrong indexing come with wrong values.
  if (symptom == Symptom::kUnwritten && cause != Cause::kFloorDivision &&
      cause != Cause::kOutputUnwritten)
    unavoidable_.insert(Symptom::kWrong);
  return is_new;
}

bool KnownFaults::AllowFor(const ops::Explanation& explanation,
                           const harness::BufferSetup& hiding) {
  if (explanation.variant) assumed_.push_back(*explanation.variant);
  avoided_inputs_.insert(explanation.inputs_to_avoid.begin(), explanation.inputs_to_avoid.end());
  const bool hidden =
      explanation.cause == Cause::kOutputNotInitialised ||
      (explanation.cause == Cause::kOutOfBoundsRead && hiding.zero_fences != buffers_.zero_fences);
  buffers_ = hiding;
  for (auto& [size, rule] : narrowed_.rules) {
    ops::SizeRule changed = rule;
    if (explanation.multiples.contains(size))
      changed.multiple = std::lcm(rule.multiple, explanation.multiples.at(size));
    if (explanation.caps.contains(size)) changed.cap = explanation.caps.at(size);
    if (!rule.is_free() || changed.multiple > changed.cap ||
        (changed.multiple == rule.multiple && changed.cap == rule.cap))
      continue;
    rule = changed;
    sizes_changed_ = true;
  }
  return hidden || sizes_changed_ || explanation.variant || !explanation.inputs_to_avoid.empty();
}

}  // namespace heddle::check
