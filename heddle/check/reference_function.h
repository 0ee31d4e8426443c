#pragma once

#include <memory>

#include "heddle/harness/python_kernel.h"

namespace heddle::check {

// Runs a Python function in float64 as the reference of an operation, and estimates from its
// behaviour how far a correct kernel may lie from it.
class ReferenceFunction {
 public:
  // `operation` must outlive it. Several of these may share a `worker`.
  ReferenceFunction(const ops::Operation& operation, std::shared_ptr<harness::PythonKernel> worker,
                    Device& device);

  // These are those of ops::Operation. They throw ops::UndefinedError if the function fails.
  void MakeOwnInputs(const ops::Problem& problem, const harness::InputRecipe& recipe,
                     ops::Inputs& inputs);
  Tensor Evaluate(const ops::Problem& problem, const ops::Inputs& inputs);
  compare::Estimate Expect(const ops::Problem& problem, const ops::Inputs& inputs,
                           const compare::Rounding& rounding, bool closely = false);

  // One run in the problem's own types, for its reading.
  harness::Outcome Measure(const ops::Problem& problem, const ops::Inputs& inputs,
                           harness::Meter meter);

 private:
  using Outputs = std::vector<Tensor>;

  // What the function gives for one set of inputs, which all outputs' estimates are made from.
  struct Runs {
    std::string key;
    std::optional<LogicalGpu> gpu;  // Where the outputs lie.
    Outputs exact;
    std::vector<Outputs> shaken;  // For inputs that are rounded at random.
    Outputs narrow;               // In the kernel's own types; none if it cannot run in those.
  };

  ops::Problem OwnProblem(const ops::Problem& problem, bool in_kernels_types) const;
  Outputs Run(const ops::Problem& problem, const ops::Inputs& inputs, bool in_kernels_types);
  Outputs RunShaken(const ops::Problem& problem, ops::Inputs inputs, double relative, int draw);
  const Runs& RunsFor(const ops::Problem& problem, const ops::Inputs& inputs, double relative);
  Tensor VarianceNearby(const ops::Problem& problem, const ops::Inputs& inputs, const Tensor& value,
                        double relative);
  size_t PositionOf(const ops::Problem& problem) const;
  bool is_backward() const { return exact_.base.output().access == ops::Access::kGradient; }

  std::shared_ptr<harness::PythonKernel> function_;
  ops::Signature exact_;
  Runs last_;
  bool can_run_narrow_ = true;
};

}  // namespace heddle::check
