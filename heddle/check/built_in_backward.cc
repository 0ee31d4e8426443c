#include "heddle/check/built_in_backward.h"

#include <algorithm>

#include "heddle/check/reference_function.h"
#include "heddle/check/reference_spec.h"
#include "heddle/check/torch_function.h"

namespace heddle::check {
namespace {

// Against the forward pass: a backward pass costs about three, and is run five times for a
// tolerance.
constexpr double kCostOfBackward = 15;

class BuiltInBackward final : public ops::Operation {
 public:
  BuiltInBackward(ops::OperationSpec spec, const ops::Operation& operation, ops::Problem forward,
                  harness::WorkerOptions worker, Device& device, Progress& progress)
      : ops::Operation(std::move(spec)),
        operation_(operation),
        forward_(std::move(forward)),
        worker_(std::move(worker)),
        device_(device),
        progress_(progress) {}

  std::string WhyInvalid(const ops::Sizes& sizes) const override {
    return operation_.WhyInvalid(sizes);
  }
  std::vector<std::string> SplitWith(const std::string& size,
                                     const ops::Sizes& sizes) const override {
    return operation_.SplitWith(size, sizes);
  }
  double Work(const ops::Sizes& sizes) const override {
    return kCostOfBackward * operation_.Work(sizes);
  }
  // With the forward pass. Each product has one more for the gradient of either factor.
  std::optional<double> Arithmetic(const ops::Problem& problem) const override {
    ops::Problem forward = forward_;
    forward.sizes = problem.sizes;
    return 3 * *operation_.Arithmetic(forward);
  }
  double DefaultSetting(std::string_view name, const ops::Sizes& sizes) const override {
    return operation_.DefaultSetting(name, sizes);
  }

  void ShapeInputs(const ops::Problem& problem, std::string_view kind,
                   ops::Inputs& draws) const override {
    ops::Problem forward = forward_;
    forward.sizes = problem.sizes;
    ops::Inputs own(draws.begin(), draws.begin() + forward.input_count());
    operation_.ShapeInputs(forward, kind, own);
    std::ranges::copy(own, draws.begin());
  }

  Tensor Evaluate(const ops::Problem& problem, const ops::Inputs& inputs) const override {
    return Function().Evaluate(problem, inputs);
  }

  compare::Estimate Expect(const ops::Problem& problem, const ops::Inputs& inputs,
                           const compare::Rounding& rounding) const override {
    return Function().Expect(problem, inputs, rounding);
  }

  std::optional<compare::Estimate> ExpectClosely(const ops::Problem& problem,
                                                 const ops::Inputs& inputs,
                                                 const compare::Rounding& rounding) const override {
    return Function().Expect(problem, inputs, rounding, /*closely=*/true);
  }

 private:
  ReferenceFunction& Function() const {
    if (!function_) {
      function_.emplace(*this,
                        LoadTorchFunction(operation_, forward_, operation_.TorchBody(forward_),
                                          folder_, worker_, progress_),
                        device_);
    }
    return *function_;
  }

  const ops::Operation& operation_;
  ops::Problem forward_;
  harness::WorkerOptions worker_;
  Device& device_;
  Progress& progress_;
  ScratchFolder folder_;
  mutable std::optional<ReferenceFunction> function_;
};

}  // namespace

std::unique_ptr<ops::Operation> BackwardOfBuiltIn(const ops::Operation& operation,
                                                  const ops::Problem& forward,
                                                  const harness::WorkerOptions& worker,
                                                  Device& device, Progress& progress) {
  std::optional<ops::OperationSpec> spec = SpecOfBackward(operation.spec(), forward);
  if (!spec || operation.TorchBody(forward).empty()) return nullptr;
  spec->input_kinds = {"normal"};
  return std::make_unique<BuiltInBackward>(std::move(*spec), operation, forward, worker, device,
                                           progress);
}

}  // namespace heddle::check
