#include "heddle/check/huge.h"

#include <fmt/format.h>

#include "heddle/check/wording.h"
#include "heddle/core/error.h"
#include "heddle/core/sizes.h"
#include "heddle/kernels/copy.h"

namespace heddle::check {

void TryHugeShape(const Call& call, Kernel& kernel, Device& device, Verdict& verdict) {
  constexpr const char* kRefusal = "the sweep passes, but the kernel refuses the shape of --huge: ";
  const Operation& operation = *call.operation;
  const std::string& axis = operation.spec().data_size;
  CheckReport& report = verdict.report;
  if (!call.rule(axis).is_free()) {
    throw UsageError(fmt::format("--huge makes {} large, so that size must not be pinned", axis));
  }
  Sizes sizes;
  auto wanted = operation.spec().sweep.back().sizes.begin();
  for (const SizeSpec& size : operation.spec().sizes) {
    const SizeRule& rule = call.rule(size.name);
    sizes[size.name] =
        rule.pinned.value_or(rule.built_in.value_or(size.is_flag ? 0 : rule.Nearest(*wanted)));
    if (!size.is_flag) ++wanted;
  }
  // An odd period, so that an offset that has wrapped lands on other values.
  sizes[axis] = 1;
  const int64_t per_index = NumElements(call.At(sizes).output_shape());
  const int64_t period = sizes[axis] = (CeilDiv(1 << 22, per_index) | 1) * call.rule(axis).multiple;
  const Trial block{.problem = call.At(sizes)};
  const TrialResult small = Bench(call, kernel, device).Run(block);
  if (IsRefused(small)) throw UsageError(kRefusal + small.aborted->outcome.message);
  const int64_t copies = (int64_t{1} << 31) / per_index / period + 2;
  sizes[axis] *= copies;
  const Problem problem = call.At(sizes);

  Inputs inputs = small.inputs;
  for (int role = 0; role < problem.input_count(); ++role) {
    if (problem.roles[role].DimOf(axis) != 0) continue;
    const Tensor flat = inputs[role].Reshape({inputs[role].numel()});
    inputs[role] = Contiguous(flat.BroadcastTo({copies, flat.numel()}))
                       .Reshape(problem.roles[role].ShapeAt(problem.sizes));
  }
  const Outcome outcome = kernel.Run(problem, inputs, {});
  if (outcome.end == Outcome::End::kRefused) throw UsageError(kRefusal + outcome.message);
  const Shape shape = problem.output_shape();
  const std::vector<std::string> axes = OutputAxes(operation, problem);
  Finding finding{.cause = small.passed() ? "offset_overflow" : "unknown",
                  .summary = "the kernel failed: " + outcome.message,
                  .inputs = "normal"};
  finding.bad = Locator::Blame(axes, shape, 1, 0, Shape(shape.size()), shape);
  report.tried.push_back("over 2^31 elements: " + FormatSizes(operation, problem.sizes));
  if (outcome.end == Outcome::End::kReturned) {
    Locator locator(axes, shape, 1, false);
    Shape offset(shape.size());
    for (; offset[0] < shape[0] && locator.wrong().count == 0; offset[0] += period) {
      locator.Add(0, offset,
                  {To(outcome.out.Slice(0, offset[0], period), small.first_piece.expected.gpu()),
                   small.first_piece.expected, small.first_piece.tolerance});
    }
    finding.bad = locator.wrong();
    if (finding.bad.count == 0) return;
    finding.summary = Sentence(finding.bad, "wrong") + "; later ones were not compared";
  }
  finding.detail = small.passed() ? "It is right on the same rows in a tensor of under 2^31 "
                                    "elements: a 32-bit offset or count wraps."
                                  : "It also fails on a part of these inputs.";
  for (const SizeSpec& size : operation.spec().sizes)
    finding.shape.emplace_back(size.name, problem.size(size.name));
  report.findings.push_back(std::move(finding));
  verdict.witnesses.push_back({Symptom::kWrong, block, block, {}});
}

}  // namespace heddle::check
