#pragma once

#include <map>
#include <optional>
#include <set>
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
  int64_t unjudged = 0;          // Elements on which no kernel is held to the reference.
  // Nothing was judged: one side has no such output, or the inputs were a guess that the operation
  // is not defined on.
  bool is_skipped = false;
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

  // Judges the output in focus.
  TrialResult Run(const Trial& trial) { return Run(trial, /*reuses_run=*/false); }

  // Judges each output of one run in turn, and leaves the focus on the first that fails. `judged`
  // gains the names of those that were compared.
  TrialResult RunForEachOutput(Trial& trial, std::set<std::string>& judged);

 private:
  TrialResult Run(const Trial& trial, bool reuses_run);
  // Of repeated runs, the first that goes wrong. It sets `comparison.actual`.
  harness::Outcome RunKernel(const Trial& trial, const ops::Problem& local,
                             const ops::Inputs& pieces, compare::Comparison& comparison);
  // Replaces the tolerance of a comparison that has narrowly failed, if a better one can be had.
  void LookCloser(const Trial& trial, const ops::Problem& local, const ops::Inputs& pieces,
                  compare::Comparison& comparison) const;

  const ops::Signature& signature_;
  harness::Kernel& kernel_;
  std::map<int, harness::Outcome> last_runs_;  // For each rank, where there are several outputs.
  DeviceMesh mesh_;
  LogicalGpu judge_;  // References are computed here, outside any rank's memory cap.
};

// What a kernel should give for the trial's output in focus, without a mesh and without `actual`.
// Nothing if that is not defined. With `closely`, the tolerance is that for a narrow failure.
std::optional<compare::Comparison> ExpectationOf(const ops::Signature& signature,
                                                 const Trial& trial, const ops::Inputs& inputs,
                                                 const LogicalGpu& gpu, bool closely);

// The result of the f64 `inputs` under some known-wrong variants.
Tensor Evaluate(const ops::Operation& operation, ops::Problem problem, ops::Inputs inputs,
                std::span<const ops::Variant> variants);

// The names that reports give to the dims of the output.
std::vector<std::string> OutputAxes(const ops::Operation& operation, const ops::Problem& problem);

}  // namespace heddle::check
