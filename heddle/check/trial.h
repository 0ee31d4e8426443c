#pragma once

#include <string>
#include <vector>

#include "heddle/harness/kernel.h"

namespace heddle::check {

// Trials with guard pages are run this often, which also shows state that is kept between runs.
inline constexpr int kGuardedRepeats = 3;
// Trials that fill a GPU are run this often, since a race may strike only now and then.
inline constexpr int kRaceRepeats = 20;

// How a trial has failed.
enum class Symptom : uint8_t { kAborted, kUnwritten, kWrong, kOutOfBounds };

// One run of the kernel on every rank.
struct Trial {
  ops::Problem problem;
  std::string inputs = "normal";
  uint64_t seed = 0;
  int repeats = 1;
  harness::BufferSetup buffers;
  std::vector<ops::Variant> assumed;          // Faults that the reference is given too.
  std::shared_ptr<const ops::Inputs> given;   // In place of random inputs.
  std::optional<compare::Rounding> rounding;  // In place of the problem's own.

  // Its kind of input, or of view.
  std::string Describe() const;
  bool seeks_races() const { return repeats >= kRaceRepeats; }
  bool has_view() const { return buffers.view != harness::BufferSetup::View::kContiguous; }
};

// The trial's inputs, in the types that the kernel takes.
ops::Inputs MakeInputs(const ops::Operation& operation, const Trial& trial, const LogicalGpu& gpu);

}  // namespace heddle::check
