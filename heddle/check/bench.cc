#include "heddle/check/bench.h"

#include "heddle/check/sharding.h"
#include "heddle/core/interrupt.h"
#include "heddle/kernels/copy.h"
#include "heddle/mesh/dtensor.h"

namespace heddle::check {

namespace {

void ApplyBefore(std::span<const Variant> variants, Problem& problem, Inputs& inputs) {
  for (const Variant& variant : variants) {
    if (variant.before) variant.before(problem, inputs);
  }
}

Tensor ApplyAfter(std::span<const Variant> variants, const Problem& problem, Tensor result) {
  for (const Variant& variant : variants) {
    if (variant.after) result = variant.after(problem, result);
  }
  return result;
}

// What the kernel should give for `inputs`, which may be of any type and anywhere.
Estimate Expect(const Operation& operation, const Trial& trial, Problem problem,
                const Inputs& inputs, const LogicalGpu& gpu) {
  Inputs exact;
  for (const Tensor& input : inputs) exact.push_back(Cast(To(input, gpu), DType::kF64));
  ApplyBefore(trial.assumed, problem, exact);
  Estimate estimate =
      operation.Expect(problem, exact, trial.rounding.value_or(Rounding::Of(problem)));
  if (trial.assumed.empty()) return estimate;
  // A faulty kernel's rounding is less well known, and a fitted factor is not exact.
  const Tensor deviation =
      ApplyAfter(trial.assumed, problem, Map(UnaryOp::kSqrt, estimate.variance));
  return {ApplyAfter(trial.assumed, problem, estimate.value),
          (Square(deviation) + estimate.variance) * 8};
}

Tensor ToleranceFor(const Call& call, const Estimate& estimate, const Rounding& rounding) {
  if (!call.tolerance) return ToleranceOf(estimate, rounding);
  return Map(UnaryOp::kAbs, estimate.value) * call.tolerance->second + call.tolerance->first;
}

}  // namespace

Tensor Evaluate(const Operation& operation, Problem problem, Inputs inputs,
                std::span<const Variant> variants) {
  ApplyBefore(variants, problem, inputs);
  return ApplyAfter(variants, problem, operation.Evaluate(problem, inputs));
}

std::vector<std::string> OutputAxes(const Operation& operation, const Problem& problem) {
  std::vector<std::string> axes;
  for (const std::string& size : problem.output().dims)
    axes.push_back(operation.FindSize(size)->axis);
  return axes;
}

Bench::Bench(const Call& call, Kernel& kernel, Device& device, const MeshShape& mesh,
             std::optional<int64_t> memory_cap)
    : call_(call),
      kernel_(kernel),
      mesh_(mesh, {.devices = {&device}, .memory_cap = memory_cap, .this_process_only = true}),
      judge_(mesh_.gpu(0).device().kind() == DeviceKind::kCpu ? LogicalGpu::Host()
                                                              : LogicalGpu(mesh_.gpu(0).device())) {
}

TrialResult Bench::Run(const Trial& trial) {
  const Operation& operation = *call_.operation;
  const Problem& problem = trial.problem;
  const Rounding rounding = Rounding::Of(problem);
  const Sharding sharding(operation, problem, mesh_.shape());
  const Shape shape = problem.output_shape();
  const std::vector<std::string> axes = OutputAxes(operation, problem);

  const Inputs inputs = MakeInputs(operation, trial, judge_);
  std::vector<DTensor> spread;
  for (int role = 0; role < problem.input_count(); ++role) {
    spread.push_back(DTensor::Distribute(inputs[role], mesh_, sharding.layout(role).placements()));
  }

  TrialResult result;
  Locator locator(axes, shape, mesh_.ranks(), !trial.surroundings.prefill);
  std::vector<Tensor> outputs;
  bool failed_before = false;
  const Tensor pieces_variance = Full(judge_, mesh_.ranks() > 1 ? shape : Shape(), DType::kF64, 0);
  for (int rank = 0; rank < mesh_.ranks() && !result.aborted; ++rank) {
    ThrowIfInterrupted();
    const Box box = sharding.output().BoxOf(rank);
    const std::optional<Problem> local = sharding.LocalProblem(rank);
    if (!local) {
      outputs.push_back(Full(mesh_.gpu(rank), box.shape, problem.output().dtype, 0));
      continue;
    }
    Inputs pieces;
    for (const DTensor& input : spread) pieces.push_back(input.local(rank));
    const Estimate estimate = Expect(operation, trial, *local, pieces, judge_);
    Comparison comparison{.expected = estimate.value,
                          .tolerance = ToleranceFor(call_, estimate, rounding)};
    judge_.stream().Synchronize();  // Or the kernel's deadline would cover the reference too.

    // Of repeated runs, the first that goes wrong is kept.
    Outcome outcome;
    for (int run = 1; run <= trial.repeats; ++run) {
      outcome = {};
      outcome = kernel_.Run(*local, pieces, trial.surroundings);
      if (outcome.end != Outcome::End::kReturned) break;
      comparison.actual = To(outcome.out, judge_);
      if (run < trial.repeats && (!outcome.trespasses.empty() || !(comparison.LargestRatio() <= 1)))
        break;
    }
    const bool failed = outcome.end != Outcome::End::kReturned || !outcome.trespasses.empty() ||
                        (mesh_.ranks() > 1 && !(comparison.LargestRatio() <= 1));
    if (result.inputs.empty() || (failed && !failed_before)) {
      result.failing_problem = *local;
      result.inputs = pieces;
      result.first_piece = comparison;
      failed_before = failed;
    }
    outputs.push_back(std::exchange(outcome.out, {}));
    const auto incident = [&] {
      return Incident{outcome,
                      Locator::Blame(axes, shape, mesh_.ranks(), rank, box.offset, box.shape)};
    };
    if (outcome.end != Outcome::End::kReturned) {
      result.aborted = incident();
      break;
    }
    if (!outcome.message.empty()) result.remark = outcome.message;
    if (!outcome.trespasses.empty() && result.trespass)
      Extend(result.trespass->region.axes[0].ranges, rank);
    if (!outcome.trespasses.empty() && !result.trespass) result.trespass = incident();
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
  Estimate whole = Expect(operation, trial, problem, inputs, judge_);
  whole.variance = whole.variance + pieces_variance * static_cast<double>(mesh_.shape().ndim());
  Locator assembled(axes, shape, mesh_.ranks(), false);
  const Tensor gathered =
      DTensor::FromLocal(outputs, mesh_, sharding.output().placements(), shape).Gather(judge_);
  assembled.Add(0, Shape(shape.size()),
                {gathered, whole.value, ToleranceFor(call_, whole, rounding)});
  result.wrong = assembled.wrong();
  if (result.wrong.count > 0) result.wrong.axes[0].ranges = {{0, mesh_.ranks() - 1}};
  return result;
}

}  // namespace heddle::check
