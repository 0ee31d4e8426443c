#include "heddle/check/trial.h"

#include "heddle/core/random.h"
#include "heddle/kernels/copy.h"

namespace heddle::check {

std::string Trial::Describe() const {
  if (!has_view()) return inputs;
  return buffers.view == harness::BufferSetup::View::kSliced ? "sliced" : "transposed";
}

ops::Inputs MakeInputs(const ops::Operation& operation, const Trial& trial, const LogicalGpu& gpu) {
  const ops::Problem& problem = trial.problem;
  ops::Inputs inputs;
  if (trial.given) {
    for (const Tensor& given : *trial.given)
      inputs.push_back(ops::RoundFor(problem, problem.roles[inputs.size()], To(given, gpu)));
    return inputs;
  }
  for (int role = 0; role < problem.input_count(); ++role) {
    inputs.push_back(RandomNormal(gpu, problem.roles[role].ShapeAt(problem.sizes), DType::kF64,
                                  RandomWord(trial.seed, role)));
    if (!IsFloat(problem.roles[role].dtype))
      inputs.back() = inputs.back() * 2;  // Or most would truncate to 0.
  }
  operation.ShapeInputs(problem, trial.inputs, inputs);
  for (int role = 0; role < problem.input_count(); ++role)
    inputs[role] = ops::RoundFor(problem, problem.roles[role], inputs[role]);
  return inputs;
}

}  // namespace heddle::check
