#pragma once

#include <memory>

#include "heddle/check/reference.h"
#include "heddle/check/reference_function.h"
#include "heddle/check/reference_inputs.h"

namespace heddle::check {

// An operation that is known only by a Python function, which is run in float64.
class ReferenceOperation : public ops::Operation {
 public:
  struct Origin {
    std::shared_ptr<harness::PythonKernel> worker;
    Device* device = nullptr;
    std::map<std::string, double, std::less<>> settings;
    bool has_maker = false;
    bool new_weights = true;  // As in harness::InputRecipe.
  };

  ReferenceOperation(const ops::OperationSpec& spec, const Origin& origin);

  // The same, with the sizes that a mesh can split. Throws UsageError if there is none.
  std::unique_ptr<ReferenceOperation> ForMesh(const ops::Problem& problem,
                                              const ops::Inputs& inputs) const;

  // The operation whose outputs are this one's gradients, with the types of `forward`, or null.
  std::unique_ptr<ReferenceOperation> Backward(const ops::Problem& forward) const;

  const harness::Abilities& abilities() const { return origin_.worker->abilities(); }
  // One run of the function in the problem's own types, for its reading.
  harness::Outcome Measure(const ops::Problem& problem, const ops::Inputs& inputs,
                           harness::Meter meter) const {
    return function_.Measure(problem, inputs, meter);
  }

  void MakeOwnInputs(const ops::Problem& problem, std::string_view kind, uint64_t seed,
                     ops::Inputs& inputs) const override;
  std::string WhyInvalid(const ops::Sizes& sizes) const override;
  void RoundToValid(ops::Sizes& sizes) const override;
  bool IsGuessed(std::string_view kind) const override;
  bool NeedsManyBits(std::string_view kind) const override;
  double DefaultSetting(std::string_view name, const ops::Sizes& sizes) const override;
  double Work(const ops::Sizes& sizes) const override;
  std::optional<double> Arithmetic(const ops::Problem& /*problem*/) const override { return {}; }
  void ShapeInputs(const ops::Problem& problem, std::string_view kind,
                   ops::Inputs& draws) const override;
  Tensor Evaluate(const ops::Problem& problem, const ops::Inputs& inputs) const override;
  compare::Estimate Expect(const ops::Problem& problem, const ops::Inputs& inputs,
                           const compare::Rounding& rounding) const override;
  std::optional<compare::Estimate> ExpectClosely(const ops::Problem& problem,
                                                 const ops::Inputs& inputs,
                                                 const compare::Rounding& rounding) const override;

 protected:
  ReferenceOperation(ops::OperationSpec spec, Origin origin, std::vector<InputKind> kinds);

 private:
  Origin origin_;
  std::vector<InputKind> kinds_;
  mutable ReferenceFunction function_;
};

// `shape` is --shape, and `device` the kernel's. Throws UsageError.
std::unique_ptr<ReferenceOperation> LoadReference(const Reference& reference,
                                                  const std::vector<ops::Term>& shape,
                                                  harness::WorkerOptions worker, Device& device,
                                                  Progress& progress);

}  // namespace heddle::check
