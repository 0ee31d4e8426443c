#pragma once

#include <optional>

#include "heddle/check/timing/timing.h"

namespace heddle::check {

struct Sample {
  double seconds = 0;
  double noise = 0;  // As in Timing.
  int calls = 0;
  double bytes = 0;
  double seconds_to_check = 0;  // One call.
};

// Times calls of a kernel, each with new values in the same storage, and checks afterwards those
// that its figures rest on. The kernel cannot know which those will be.
class TimedCalls {
 public:
  enum class Care : uint8_t {
    kOneCall,
    kQuick,  // The median of a few calls, which is checked.
    kFull,   // Of many. The fastest and the last are checked too.
  };

  // `signature` is one of the contestant's. A fault is added to `verdict`.
  TimedCalls(const Contestant& contestant, const ops::Signature& signature, const LogicalGpu& gpu,
             Progress& progress, Verdict& verdict);

  // Nothing if the kernel refuses the shape, or fails.
  std::optional<Sample> Measure(const ops::Problem& problem, Care care);

  // With values that no trial before it has had.
  Trial NewTrial(const ops::Problem& problem);

 private:
  struct Call {
    Trial trial;
    harness::Outcome outcome;

    double seconds() const { return outcome.reading.seconds; }
  };

  std::vector<Call> MakeCalls(const ops::Problem& problem, Care care);
  // Leaves the focus of the call's trial on the output that is wrong.
  TrialResult Judge(Call& call) const;
  void ReportWrong(const Call& call, const TrialResult& result, std::vector<Call>& calls);
  void ReportLeftRunning(const Call& call, double seconds);

  const Contestant& contestant_;
  const ops::Signature& signature_;
  LogicalGpu gpu_;
  Progress& progress_;
  Verdict& verdict_;
  uint64_t trials_ = 0;
};

}  // namespace heddle::check
