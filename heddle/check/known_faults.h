#pragma once

#include <set>
#include <utility>

#include "heddle/check/trial.h"

namespace heddle::check {

// The faults that a sweep has found, and how it keeps them from showing again. A fault is modelled
// in the reference, hidden by the buffers, or avoided by other sizes or inputs.
class KnownFaults {
 public:
  explicit KnownFaults(ops::Signature signature) : narrowed_(std::move(signature)) {}

  // With rules that keep clear of the faults.
  const ops::Signature& signature() const { return narrowed_; }
  // Whether those rules have changed since the last call, so that the sweep must be planned anew.
  bool TakeChangeOfSizes() { return std::exchange(sizes_changed_, false); }

  // `trial` with the faults allowed for. Nothing if its inputs would only show one again.
  std::optional<Trial> Adapt(Trial trial) const;
  // Whether the symptom has been reported, and cannot be avoided.
  bool Expects(Symptom symptom) const { return unavoidable_.contains(symptom); }

  // `hiding` are the buffers that the diagnosis has ended with. Returns whether the fault is new.
  bool Add(Symptom symptom, const ops::Explanation& explanation,
           const harness::BufferSetup& hiding);

 private:
  // Returns whether the fault can no longer show.
  bool AllowFor(const ops::Explanation& explanation, const harness::BufferSetup& hiding);

  ops::Signature narrowed_;
  bool sizes_changed_ = false;
  std::set<Cause> causes_;
  std::vector<ops::Variant> assumed_;
  harness::BufferSetup buffers_;
  std::set<std::string> avoided_inputs_;
  std::set<Symptom> unavoidable_;
  bool has_wrong_values_ = false;
};

}  // namespace heddle::check
