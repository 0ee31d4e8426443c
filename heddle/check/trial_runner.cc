#include "heddle/check/trial_runner.h"

#include "heddle/check/mesh_split.h"
#include "heddle/core/interrupt.h"
#include "heddle/kernels/copy.h"
#include "heddle/mesh/dtensor.h"

namespace heddle::check {

namespace {

// Where faults are allowed for, variances grow by this: a faulty kernel's rounding is less well
// known, and a fitted factor is not exact.
constexpr double kSlackOfAssumedFaults = 8;

void ApplyBefore(std::span<const ops::Variant> variants, ops::Problem& problem,
                 ops::Inputs& inputs) {
  for (const ops::Variant& variant : variants) {
    if (variant.before) variant.before(problem, inputs);
  }
}

Tensor ApplyAfter(std::span<const ops::Variant> variants, const ops::Problem& problem,
                  Tensor result) {
  for (const ops::Variant& variant : variants) {
    if (variant.after) result = variant.after(problem, result);
  }
  return result;
}

// What the kernel should give for `inputs`, which may be of any type and anywhere.
compare::Estimate Expect(const ops::Operation& operation, const Trial& trial, ops::Problem problem,
                         const ops::Inputs& inputs, const LogicalGpu& gpu) {
  ops::Inputs exact;
  for (const Tensor& input : inputs) exact.push_back(Cast(To(input, gpu), DType::kF64));
  ApplyBefore(trial.assumed, problem, exact);
  compare::Estimate estimate =
      operation.Expect(problem, exact, trial.rounding.value_or(problem.rounding()));
  if (trial.assumed.empty()) return estimate;
  const Tensor deviation =
      ApplyAfter(trial.assumed, problem, Map(UnaryOp::kSqrt, estimate.variance));
  return {ApplyAfter(trial.assumed, problem, estimate.value),
          (compare::Square(deviation) + estimate.variance) * kSlackOfAssumedFaults};
}

Tensor ToleranceFor(const ops::Signature& signature, const compare::Estimate& estimate,
                    const compare::Rounding& rounding) {
  if (!signature.tolerance) return compare::ToleranceOf(estimate, rounding);
  return signature.tolerance->Around(estimate.value);
}

}  // namespace

bool Shows(const TrialResult& result, Symptom symptom) {
  if (symptom == Symptom::kAborted) return result.aborted.has_value();
  if (symptom == Symptom::kOutOfBounds) return result.out_of_bounds.has_value();
  return (symptom == Symptom::kWrong ? result.wrong : result.unwritten).count > 0;
}

Tensor Evaluate(const ops::Operation& operation, ops::Problem problem, ops::Inputs inputs,
                std::span<const ops::Variant> variants) {
  ApplyBefore(variants, problem, inputs);
  return ApplyAfter(variants, problem, operation.Evaluate(problem, inputs));
}

std::vector<std::string> OutputAxes(const ops::Operation& operation, const ops::Problem& problem) {
  std::vector<std::string> axes;
  for (const std::string& size : problem.output().dims)
    axes.push_back(operation.FindSize(size)->axis);
  return axes;
}

TrialRunner::TrialRunner(const ops::Signature& signature, harness::Kernel& kernel, Device& device,
                         const MeshShape& mesh, std::optional<int64_t> memory_cap)
    : signature_(signature),
      kernel_(kernel),
      mesh_(mesh, {.devices = {&device}, .memory_cap = memory_cap, .this_process_only = true}),
      judge_(mesh_.gpu(0).device().kind() == DeviceKind::kCpu ? LogicalGpu::Host()
                                                              : LogicalGpu(mesh_.gpu(0).device())) {
}

TrialResult TrialRunner::Run(const Trial& trial) {
  const ops::Operation& operation = *signature_.operation;
  const ops::Problem& problem = trial.problem;
  const compare::Rounding rounding = problem.rounding();
  const MeshSplit split(operation, problem, mesh_.shape());
  const Shape shape = problem.output_shape();
  const std::vector<std::string> axes = OutputAxes(operation, problem);

  const ops::Inputs inputs = MakeInputs(operation, trial, judge_);
  std::vector<DTensor> spread;
  for (int role = 0; role < problem.input_count(); ++role) {
    spread.push_back(DTensor::Distribute(inputs[role], mesh_, split.layout(role).placements()));
  }

  TrialResult result;
  compare::Locator locator(axes, shape, mesh_.ranks(), !trial.buffers.prefill);
  std::vector<Tensor> outputs;
  bool failed_before = false;
  const Tensor pieces_variance = Full(judge_, mesh_.ranks() > 1 ? shape : Shape(), DType::kF64, 0);
  for (int rank = 0; rank < mesh_.ranks() && !result.aborted; ++rank) {
    ThrowIfInterrupted();
    const Box box = split.output().BoxOf(rank);
    const std::optional<ops::Problem> local = split.LocalProblem(rank);
    if (!local) {
      outputs.push_back(Full(mesh_.gpu(rank), box.shape, problem.output().dtype, 0));
      continue;
    }
    ops::Inputs pieces;
    for (const DTensor& input : spread) pieces.push_back(input.local(rank));
    const compare::Estimate estimate = Expect(operation, trial, *local, pieces, judge_);
    compare::Comparison comparison{.expected = estimate.value,
                                   .tolerance = ToleranceFor(signature_, estimate, rounding)};
    judge_.stream().Synchronize();  // Or the kernel's deadline would cover the reference too.

    // Of repeated runs, the first that goes wrong is kept.
    harness::Outcome outcome;
    for (int run = 1; run <= trial.repeats; ++run) {
      outcome = {};
      outcome = kernel_.Run(*local, pieces, trial.buffers);
      if (outcome.end != harness::Outcome::End::kReturned) break;
      comparison.actual = To(outcome.out, judge_);
      if (run < trial.repeats &&
          (!outcome.out_of_bounds.empty() || !(comparison.LargestRatio() <= 1)))
        break;
    }
    const bool failed = outcome.end != harness::Outcome::End::kReturned ||
                        !outcome.out_of_bounds.empty() ||
                        (mesh_.ranks() > 1 && !(comparison.LargestRatio() <= 1));
    if (result.inputs.empty() || (failed && !failed_before)) {
      result.failing_problem = *local;
      result.inputs = pieces;
      result.first_piece = comparison;
      failed_before = failed;
    }
    outputs.push_back(std::exchange(outcome.out, {}));
    const auto failure = [&] {
      return RankFailure{outcome, compare::Locator::WholePiece(axes, shape, mesh_.ranks(), rank,
                                                               box.offset, box.shape)};
    };
    if (outcome.end != harness::Outcome::End::kReturned) {
      result.aborted = failure();
      break;
    }
    if (!outcome.message.empty()) result.remark = outcome.message;
    if (!outcome.out_of_bounds.empty() && result.out_of_bounds)
      Extend(result.out_of_bounds->region.axes[0].ranges, rank);
    if (!outcome.out_of_bounds.empty() && !result.out_of_bounds) result.out_of_bounds = failure();
    locator.Add(rank, box.offset, comparison);
    if (mesh_.ranks() > 1) {
      const Tensor part = pieces_variance.Slice(box.offset, box.shape);
      MapInto(BinaryOp::kAdd, part, estimate.variance, part);
    }
  }
  result.wrong = locator.wrong();
  result.unwritten = locator.unwritten();
  result.numbers_compared = locator.compared() - locator.not_finite();
  result.closest_call = locator.closest_call();
  if (!result.passed() || mesh_.ranks() == 1 || !trial.assumed.empty()) return result;

  // Every piece is right; errors too small to see in one may still add up in the all-reduce.
  compare::Estimate whole = Expect(operation, trial, problem, inputs, judge_);
  whole.variance = whole.variance + pieces_variance * static_cast<double>(mesh_.shape().ndim());
  compare::Locator assembled(axes, shape, mesh_.ranks(), false);
  const Tensor gathered =
      DTensor::FromLocal(outputs, mesh_, split.output().placements(), shape).Gather(judge_);
  assembled.Add(0, Shape(shape.size()),
                {gathered, whole.value, ToleranceFor(signature_, whole, rounding)});
  result.wrong = assembled.wrong();
  if (result.wrong.count > 0) result.wrong.axes[0].ranges = {{0, mesh_.ranks() - 1}};
  return result;
}

}  // namespace heddle::check
