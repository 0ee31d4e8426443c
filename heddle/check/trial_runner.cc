#include "heddle/check/trial_runner.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/check/mesh_split.h"
#include "heddle/core/interrupt.h"
#include "heddle/kernels/copy.h"
#include "heddle/mesh/dtensor.h"

namespace heddle::check {

namespace {

// Where faults are allowed for, variances grow by this: a faulty kernel's rounding is less well
// known, and a fitted factor is not exact.
constexpr double kSlackOfAssumedFaults = 8;

// A result that is at most this many tolerances off gets a closer estimate of its tolerance.
constexpr double kNarrowFailure = 8;
// In rows of so few elements all may cancel, and the first estimate be this far too small.
constexpr int64_t kFewElements = 3;
constexpr double kNarrowFailureOfFew = 1e4;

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

ops::Inputs InF64(const ops::Inputs& inputs, const LogicalGpu& gpu) {
  ops::Inputs exact;
  for (const Tensor& input : inputs) exact.push_back(Cast(To(input, gpu), DType::kF64));
  return exact;
}

compare::Rounding RoundingOf(const Trial& trial, const ops::Problem& problem,
                             const LogicalGpu& gpu) {
  return trial.rounding.value_or(problem.RoundingOn(gpu.device().kind()));
}

// What the kernel should give for `inputs`, which may be of any type and anywhere.
compare::Estimate Expect(const ops::Operation& operation, const Trial& trial, ops::Problem problem,
                         const ops::Inputs& inputs, const LogicalGpu& gpu) {
  ops::Inputs exact = InF64(inputs, gpu);
  ApplyBefore(trial.assumed, problem, exact);
  compare::Estimate estimate = operation.Expect(problem, exact, RoundingOf(trial, problem, gpu));
  if (trial.assumed.empty() || estimate.value.numel() == 0) return estimate;
  const Tensor deviation = compare::FinitePart(
      ApplyAfter(trial.assumed, problem, Map(UnaryOp::kSqrt, estimate.variance)));
  return {ApplyAfter(trial.assumed, problem, estimate.value),
          (compare::Square(deviation) + estimate.variance) * kSlackOfAssumedFaults};
}

Tensor ToleranceFor(const ops::Signature& signature, const ops::Problem& problem,
                    const compare::Estimate& estimate) {
  if (signature.tolerance) return signature.tolerance->Around(estimate.value);
  if (!IsFloat(problem.output().dtype)) return compare::ToleranceOfIntegers(estimate);
  Tensor tolerance = compare::ToleranceOf(estimate, problem.rounding());
  if (!IsFloat8(problem.output().dtype)) return tolerance;
  return compare::ToleranceOfFloat8(estimate.value, tolerance, problem.output().dtype);
}

// The mark of an unwritten e4m3 is a NaN that a kernel may write as well. A run on outputs of zeros
// tells which it was, and a NaN that was written then becomes the other NaN.
void TellNansFromUnwritten(harness::Kernel& kernel, const ops::Problem& problem,
                           const ops::Inputs& inputs, harness::BufferSetup buffers,
                           std::vector<Tensor>& outputs) {
  constexpr uint8_t kOtherNan = 0x7f;
  if (buffers.prefill) return;
  buffers.prefill = 0;
  for (size_t index = 0; index < outputs.size(); ++index) {
    const Tensor& output = outputs[index];
    if (output.dtype() != DType::kE4M3 || compare::IsFinite(Cast(output, DType::kF64))) continue;
    const harness::Outcome again = kernel.Run(problem, inputs, buffers);
    if (again.end != harness::Outcome::End::kReturned) return;
    const Tensor first = Clone(output, LogicalGpu::Host());
    const Tensor second = Clone(again.outputs[index], LogicalGpu::Host());
    for (int64_t i = 0; i < std::min(first.numel(), second.numel()); ++i) {
      if (compare::IsUnwritten(first, i) && compare::IsUnwritten(second, i))
        first.data<uint8_t>()[i] = kOtherNan;
    }
    Copy(first, output);
  }
}

Tensor OutputInFocus(const harness::Outcome& outcome, const ops::Problem& problem,
                     const LogicalGpu& gpu) {
  const Tensor& output = outcome.outputs[problem.focus];
  return output.numel() == 0 ? output : To(output, gpu);
}

// Nothing if there is nothing to judge. A guess at inputs counts only where the result is finite.
// In a tensor of several dims a correct kernel may spread a NaN further than the reference does, so
// there all of it must be finite.
std::optional<compare::Estimate> ExpectIfDefined(const ops::Operation& operation,
                                                 const Trial& trial, const ops::Problem& problem,
                                                 const ops::Inputs& inputs, const LogicalGpu& gpu) {
  const bool is_guess = operation.IsGuessed(trial.inputs);
  compare::Estimate estimate;
  try {
    estimate = Expect(operation, trial, problem, inputs, gpu);
  } catch (const ops::UndefinedError&) {
    if (!is_guess) throw;
  }
  if (estimate.value.numel() == 0) return std::nullopt;
  if (!is_guess || compare::IsFinite(estimate.value)) return estimate;
  if (estimate.value.ndim() > 1 || estimate.value.numel() == 1) return std::nullopt;
  estimate.variance = compare::UnjudgedWhereNotFinite(estimate.variance, estimate.value);
  return estimate;
}

}  // namespace

bool Shows(const TrialResult& result, Symptom symptom) {
  if (symptom == Symptom::kAborted) return result.aborted.has_value();
  if (symptom == Symptom::kOutOfBounds) return result.out_of_bounds.has_value();
  return (symptom == Symptom::kWrong ? result.wrong : result.unwritten).count > 0;
}

std::optional<compare::Comparison> ExpectationOf(const ops::Signature& signature,
                                                 const Trial& trial, const ops::Inputs& inputs,
                                                 const LogicalGpu& gpu, bool closely) {
  const ops::Operation& operation = *signature.operation;
  const ops::Problem& problem = trial.problem;
  const auto estimate = ExpectIfDefined(operation, trial, problem, inputs, gpu);
  if (!estimate) return std::nullopt;
  compare::Comparison comparison{.expected = estimate->value,
                                 .tolerance = ToleranceFor(signature, problem, *estimate)};
  const bool has_few = comparison.expected.size(-1) <= kFewElements;
  if (signature.tolerance || !trial.assumed.empty() || !(closely || has_few)) return comparison;
  if (const auto closer =
          operation.ExpectClosely(problem, InF64(inputs, gpu), RoundingOf(trial, problem, gpu))) {
    MapInto(BinaryOp::kMax, comparison.tolerance, ToleranceFor(signature, problem, *closer),
            comparison.tolerance);
  }
  return comparison;
}

Tensor Evaluate(const ops::Operation& operation, ops::Problem problem, ops::Inputs inputs,
                std::span<const ops::Variant> variants) {
  ApplyBefore(variants, problem, inputs);
  return ApplyAfter(variants, problem, operation.Evaluate(problem, inputs));
}

std::vector<std::string> OutputAxes(const ops::Operation& operation, const ops::Problem& problem) {
  std::vector<std::string> axes;
  for (const std::string& size : problem.output().dims) {
    const ops::SizeSpec& spec = *operation.FindSize(size);
    std::string name = spec.label.empty() ? spec.axis : spec.label;
    // Each axis is a key of the JSON report, beside that of the ranks.
    if (name == "rank" || std::ranges::count(axes, name) > 0)
      name += fmt::format("_{}", axes.size());
    axes.push_back(name);
  }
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

TrialResult TrialRunner::RunForEachOutput(Trial& trial, std::set<std::string>& judged) {
  last_runs_.clear();
  TrialResult total{.is_skipped = true};
  for (int focus = 0; focus < trial.problem.output_count; ++focus) {
    trial.problem.focus = focus;
    TrialResult result = Run(trial, /*reuses_run=*/true);
    if (result.is_skipped && signature_.operation->IsGuessed(trial.inputs)) break;
    if (result.is_skipped) continue;
    if (!result.passed()) return result;
    judged.insert(trial.problem.output().Label());
    result.closest_call = std::max(result.closest_call, total.closest_call);
    result.numbers_compared += total.numbers_compared;
    result.unjudged += total.unjudged;
    total = std::move(result);
  }
  return total;
}

harness::Outcome TrialRunner::RunKernel(const Trial& trial, const ops::Problem& local,
                                        const ops::Inputs& pieces,
                                        compare::Comparison& comparison) {
  for (int run = 1;; ++run) {
    harness::Outcome outcome = kernel_.Run(local, pieces, trial.buffers);
    if (outcome.end != harness::Outcome::End::kReturned) return outcome;
    TellNansFromUnwritten(kernel_, local, pieces, trial.buffers, outcome.outputs);
    comparison.actual = OutputInFocus(outcome, local, judge_);
    if (run >= trial.repeats || !outcome.out_of_bounds.empty()) return outcome;
    if (!comparison.IsRight()) return outcome;
  }
}

void TrialRunner::LookCloser(const Trial& trial, const ops::Problem& local,
                             const ops::Inputs& pieces, compare::Comparison& comparison) const {
  if (signature_.tolerance || !trial.assumed.empty()) return;
  const double ratio = comparison.LargestRatio();
  const bool has_few = comparison.expected.size(-1) <= kFewElements;
  if (!(ratio > 1 && ratio <= (has_few ? kNarrowFailureOfFew : kNarrowFailure))) return;
  if (const auto estimate = signature_.operation->ExpectClosely(local, InF64(pieces, judge_),
                                                                RoundingOf(trial, local, judge_)))
    comparison.tolerance = ToleranceFor(signature_, local, *estimate);
}

TrialResult TrialRunner::Run(const Trial& trial, bool reuses_run) {
  const ops::Operation& operation = *signature_.operation;
  const ops::Problem& problem = trial.problem;
  const MeshSplit split(operation, problem, mesh_.shape());
  const Shape shape = problem.output_shape();
  const std::vector<std::string> axes = OutputAxes(operation, problem);

  ops::Inputs inputs;
  try {
    inputs = MakeInputs(operation, trial, judge_);
  } catch (const ops::UndefinedError&) {
    if (!operation.IsGuessed(trial.inputs)) throw;
    return {.is_skipped = true};
  }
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
    const std::optional<compare::Estimate> estimate =
        ExpectIfDefined(operation, trial, *local, pieces, judge_);
    if (!estimate) return {.is_skipped = true};
    compare::Comparison comparison{.expected = estimate->value,
                                   .tolerance = ToleranceFor(signature_, problem, *estimate)};
    judge_.stream().Synchronize();  // Or the kernel's deadline would cover the reference too.

    harness::Outcome outcome;
    if (reuses_run && trial.repeats == 1 && last_runs_.contains(rank)) {
      outcome = last_runs_.at(rank);
      comparison.actual = OutputInFocus(outcome, problem, judge_);
    } else {
      outcome = RunKernel(trial, *local, pieces, comparison);
      if (problem.output_count > 1) last_runs_[rank] = outcome;
    }
    const bool has_returned = outcome.end == harness::Outcome::End::kReturned;
    if (has_returned && comparison.actual.numel() == 0) return {.is_skipped = true};
    if (has_returned) LookCloser(trial, *local, pieces, comparison);
    const bool failed = !has_returned || !outcome.out_of_bounds.empty() ||
                        (mesh_.ranks() > 1 && !comparison.IsRight());
    if (result.inputs.empty() || (failed && !failed_before)) {
      result.failing_problem = *local;
      result.inputs = pieces;
      result.first_piece = comparison;
      failed_before = failed;
    }
    if (has_returned) outputs.push_back(outcome.outputs[problem.focus]);
    outcome.outputs.clear();
    const auto failure = [&] {
      return RankFailure{outcome, compare::Locator::WholePiece(axes, shape, mesh_.ranks(), rank,
                                                               box.offset, box.shape)};
    };
    if (!has_returned) {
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
      MapInto(BinaryOp::kAdd, part, estimate->variance, part);
    }
  }
  result.wrong = locator.wrong();
  result.unwritten = locator.unwritten();
  result.numbers_compared = locator.compared() - locator.not_finite() - locator.unjudged();
  result.unjudged = locator.unjudged();
  result.closest_call = locator.closest_call();
  if (!result.passed() || mesh_.ranks() == 1 || !trial.assumed.empty()) return result;

  // Every piece is right; errors too small to see in one may still add up in the all-reduce.
  compare::Estimate whole = Expect(operation, trial, problem, inputs, judge_);
  whole.variance = whole.variance + pieces_variance * static_cast<double>(mesh_.shape().ndim());
  compare::Locator assembled(axes, shape, mesh_.ranks(), false);
  const Tensor gathered =
      DTensor::FromLocal(outputs, mesh_, split.output().placements(), shape).Gather(judge_);
  assembled.Add(0, Shape(shape.size()),
                {gathered, whole.value, ToleranceFor(signature_, problem, whole)});
  result.wrong = assembled.wrong();
  if (result.wrong.count > 0) result.wrong.axes[0].ranges = {{0, mesh_.ranks() - 1}};
  return result;
}

}  // namespace heddle::check
