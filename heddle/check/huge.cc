#include "heddle/check/huge.h"

#include <fmt/format.h>

#include "heddle/compare/describe.h"
#include "heddle/core/error.h"
#include "heddle/core/sizes.h"
#include "heddle/kernels/copy.h"

namespace heddle::check {

void TryHugeShape(const ops::Signature& signature, harness::Kernel& kernel, Device& device,
                  Verdict& verdict) {
  constexpr const char* kRefusal = "the sweep passes, but the kernel refuses the shape of --huge: ";
  constexpr int64_t kFirstWrappedOffset = int64_t{1} << 31;
  // Enough to fill a GPU, and little enough for a quick reference in f64.
  constexpr int64_t kBlockElements = 1 << 22;
  const ops::Operation& operation = *signature.operation;
  const std::string& axis = operation.spec().data_size;
  CheckReport& report = verdict.report;
  if (!signature.rule(axis).is_free()) {
    throw UsageError(fmt::format("--huge makes {} large, so that size must not be pinned", axis));
  }
  ops::Sizes sizes;
  auto wanted = operation.spec().sweep.back().sizes.begin();
  for (const ops::SizeSpec& size : operation.spec().sizes) {
    const ops::SizeRule& rule = signature.rule(size.name);
    sizes[size.name] =
        rule.pinned.value_or(rule.built_in.value_or(size.is_flag ? 0 : rule.Nearest(*wanted)));
    if (!size.is_flag) ++wanted;
  }
  // An odd period, so that an offset that has wrapped lands on other values.
  sizes[axis] = 1;
  const int64_t per_index = NumElements(signature.At(sizes).output_shape());
  const int64_t period = (CeilDiv(kBlockElements, per_index) | 1) * signature.rule(axis).multiple;
  sizes[axis] = period;
  const Trial block{.problem = signature.At(sizes)};
  const TrialResult small = TrialRunner(signature, kernel, device).Run(block);
  if (IsRefused(small)) throw UsageError(kRefusal + small.aborted->outcome.message);
  const int64_t copies = kFirstWrappedOffset / per_index / period + 2;
  sizes[axis] *= copies;
  const ops::Problem problem = signature.At(sizes);

  ops::Inputs inputs = small.inputs;
  for (int role = 0; role < problem.input_count(); ++role) {
    if (problem.roles[role].DimOf(axis) != 0) continue;
    const Tensor flat = inputs[role].Reshape({inputs[role].numel()});
    inputs[role] = Contiguous(flat.BroadcastTo({copies, flat.numel()}))
                       .Reshape(problem.roles[role].ShapeAt(problem.sizes));
  }
  const harness::Outcome outcome = kernel.Run(problem, inputs, {});
  if (outcome.end == harness::Outcome::End::kRefused) throw UsageError(kRefusal + outcome.message);
  const Shape shape = problem.output_shape();
  const std::vector<std::string> axes = OutputAxes(operation, problem);
  Finding finding{.cause = small.passed() ? Cause::kOffsetOverflow : Cause::kUnknown,
                  .summary = "the kernel failed: " + outcome.message,
                  .inputs = "normal",
                  .output = problem.output().Label()};
  finding.bad = compare::Locator::WholePiece(axes, shape, 1, 0, Shape(shape.size()), shape);
  report.tried.push_back("over 2^31 elements: " + ops::FormatSizes(operation, problem.sizes));
  if (outcome.end == harness::Outcome::End::kReturned) {
    compare::Locator locator(axes, shape, 1, false);
    Shape offset(shape.size());
    for (; offset[0] < shape[0] && locator.wrong().count == 0; offset[0] += period) {
      locator.Add(
          0, offset,
          {To(outcome.outputs[0].Slice(0, offset[0], period), small.first_piece.expected.gpu()),
           small.first_piece.expected, small.first_piece.tolerance});
    }
    finding.bad = locator.wrong();
    if (finding.bad.count == 0) return;
    finding.summary = compare::DescribeWrong(finding.bad) + "; later ones were not compared";
  }
  finding.detail = small.passed() ? "It is right on the same rows in a tensor of under 2^31 "
                                    "elements: a 32-bit offset or count wraps."
                                  : "It also fails on a part of these inputs.";
  for (const ops::SizeSpec& size : operation.spec().sizes)
    finding.shape.emplace_back(size.name, problem.size(size.name));
  verdict.Add(std::move(finding), {Symptom::kWrong, block, block, {}});
}

}  // namespace heddle::check
