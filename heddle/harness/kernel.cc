#include "heddle/harness/kernel.h"

#include <fmt/format.h>

#include "heddle/compare/differences.h"
#include "heddle/core/error.h"
#include "heddle/core/text.h"
#include "heddle/harness/stopwatch.h"
#include "heddle/kernels/copy.h"

namespace heddle::harness {
namespace {

class OwnKernel final : public Kernel {
 public:
  explicit OwnKernel(const ops::Operation& operation) : operation_(operation) {}

  Outcome Run(const ops::Problem& problem, const ops::Inputs& inputs,
              const BufferSetup& buffers) override {
    Outcome outcome;
    const auto call = [&] {
      outcome.outputs = {Cast(operation_.RunOwn(problem, inputs), problem.output().dtype)};
    };
    if (buffers.meter == Meter::kTime) {
      if (!stopwatch_ || stopwatch_->gpu() != inputs[0].gpu()) stopwatch_.emplace(inputs[0].gpu());
      outcome.reading = stopwatch_->Time(call);
    } else {
      call();
    }
    outcome.outputs[0].gpu().stream().Synchronize();
    return outcome;
  }

 private:
  const ops::Operation& operation_;
  std::optional<Stopwatch> stopwatch_;
};

class RecordedKernel final : public Kernel {
 public:
  RecordedKernel(Tensor out, std::shared_ptr<const ops::Inputs> inputs)
      : out_(std::move(out)), inputs_(std::move(inputs)) {}

  Outcome Run(const ops::Problem& problem, const ops::Inputs& inputs,
              const BufferSetup& /*buffers*/) override {
    for (size_t role = 0; role < inputs.size(); ++role) {
      const Tensor recorded = ops::RoundFor(problem, problem.roles[role], (*inputs_)[role]);
      if (!compare::Any(compare::Differences(
              inputs[role], recorded, Full(recorded.gpu(), recorded.shape(), DType::kF64, 0))))
        continue;
      return {.end = Outcome::End::kCrashed, .message = "it cannot be run on other inputs"};
    }
    return {.outputs = {Clone(Cast(out_, problem.output().dtype), inputs[0].gpu())}};
  }

 private:
  Tensor out_;
  std::shared_ptr<const ops::Inputs> inputs_;
};

}  // namespace

std::string OutOfBoundsAccess::Describe() const {
  const std::string_view verb = is_write ? "wrote" : "read";
  if (last >= tensor_size)
    return fmt::format("{} up to {} past the end of {}", verb,
                       Count(last + 1 - tensor_size, "element"), role);
  if (first < 0)
    return fmt::format("{} up to {} before the start of {}", verb, Count(-first, "element"), role);
  if (may_change) return fmt::format("wrote between the rows of {}", role);
  return fmt::format("changed its input {}, from element {} to {}", role, first, last);
}

std::string_view Name(BufferSetup::View view) {
  if (view == BufferSetup::View::kContiguous) return "contiguous";
  return view == BufferSetup::View::kSliced ? "sliced" : "transposed";
}

std::string_view ToolName(SanitizerTool tool) {
  return tool == SanitizerTool::kMemcheck ? "memcheck" : "racecheck";
}

std::unique_ptr<Kernel> NewRecordedKernel(Tensor out, std::shared_ptr<const ops::Inputs> inputs) {
  return std::make_unique<RecordedKernel>(std::move(out), std::move(inputs));
}

std::unique_ptr<Kernel> NewOwnKernel(const ops::Signature& signature) {
  if (!signature.operation->spec().has_own_kernel) {
    throw UsageError(fmt::format(
        "heddle has no kernel of its own for {0}, so name yours, as in `heddle check "
        "kernel.cu --op {0}`. To judge a saved result, --inputs must hold it under the name out.",
        signature.operation->spec().name));
  }
  if (!IsFloat(signature.base.precision.dtype) || IsFloat8(signature.base.precision.dtype) ||
      signature.base.precision.tf32) {
    throw UsageError(fmt::format("heddle's own kernels take f64, f32, f16 or bf16, not {}",
                                 signature.base.precision.ToString()));
  }
  return std::make_unique<OwnKernel>(*signature.operation);
}

}  // namespace heddle::harness
