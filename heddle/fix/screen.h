#pragma once

#include <vector>

#include "heddle/check/checker.h"
#include "heddle/fix/batch.h"
#include "heddle/harness/native_kernel.h"

namespace heddle::fix {

// Runs candidates cheaply, in one worker, to find those that deserve a full check.
class Screen {
 public:
  enum class Result : uint8_t { kUseless, kHelps, kPasses };

  // `verdict` is of the source that the candidates are edits of.
  Screen(const check::Checker& checker, const harness::WorkerOptions& confined,
         const check::Verdict& verdict);

  Result Try(const Built& built);

 private:
  check::TrialResult Run(const check::Trial& trial);
  bool RemovesASymptom();

  const check::Verdict& verdict_;
  const ops::Signature& signature_;
  bool on_gpu_;
  harness::NativeKernel kernel_;
  check::TrialRunner runner_;
  std::vector<check::Trial> sweep_;
  // Trials that the source or an earlier candidate has failed. They are run first.
  std::vector<check::Trial> failing_trials_;
  bool aborted_ = false;
};

}  // namespace heddle::fix
