#pragma once

#include <optional>
#include <vector>

#include "heddle/check/trial.h"
#include "heddle/compare/locator.h"
#include "heddle/mesh/device_mesh.h"

namespace heddle::check {

// Something other than a bad value that one rank's call showed.
struct RankFailure {
  harness::Outcome outcome;  // Without its output.
  Region region;             // The ranks that showed it, and the first one's piece.
};

struct TrialResult {
  Region unwritten;
  Region wrong;
  std::optional<RankFailure> aborted;  // A crash or a hang, which ends the trial.
  std::optional<RankFailure> out_of_bounds;
  std::string remark;  // From CUDA, about a launch that it refused.
  double closest_call = 0;
  int64_t numbers_compared = 0;  // NaN and Inf do not count.
  // Of the first rank that failed, or else of the first that ran.
  ops::Problem failing_problem;
  ops::Inputs inputs;
  compare::Comparison first_piece;

  bool passed() const {
    return unwritten.count == 0 && wrong.count == 0 && !aborted && !out_of_bounds;
  }
};

bool Shows(const TrialResult& result, Symptom symptom);

inline bool IsRefused(const TrialResult& result) {
  return result.aborted && result.aborted->outcome.end == harness::Outcome::End::kRefused;
}

// Runs trials: shards the inputs, calls the kernel on each rank, and judges each piece against its
// own reference and then the assembled result against the whole one.
class TrialRunner {
 public:
  TrialRunner(const ops::Signature& signature, harness::Kernel& kernel, Device& device,
              const MeshShape& mesh = MeshShape({1}), std::optional<int64_t> memory_cap = {});

  TrialResult Run(const Trial& trial);

 private:
  const ops::Signature& signature_;
  harness::Kernel& kernel_;
  DeviceMesh mesh_;
  LogicalGpu judge_;  // References are computed here, outside any rank's memory cap.
};

// The result of the f64 `inputs` under some known-wrong variants.
Tensor Evaluate(const ops::Operation& operation, ops::Problem problem, ops::Inputs inputs,
                std::span<const ops::Variant> variants);

// The names that reports give to the dims of the output.
std::vector<std::string> OutputAxes(const ops::Operation& operation, const ops::Problem& problem);

}  // namespace heddle::check
