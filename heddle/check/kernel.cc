#include "heddle/check/kernel.h"

#include <fmt/format.h>

#include "heddle/core/error.h"
#include "heddle/core/text.h"
#include "heddle/kernels/copy.h"

namespace heddle::check {
namespace {

class OwnKernel final : public Kernel {
 public:
  explicit OwnKernel(const Operation& operation) : operation_(operation) {}

  Outcome Run(const Problem& problem, const Inputs& inputs,
              const Surroundings& /*surroundings*/) override {
    Outcome outcome{.out = Cast(operation_.RunOwn(problem, inputs), problem.output().dtype)};
    outcome.out.gpu().stream().Synchronize();
    return outcome;
  }

 private:
  const Operation& operation_;
};

}  // namespace

std::string Trespass::Describe() const {
  const std::string_view verb = is_write ? "wrote" : "read";
  if (last >= tensor_size)
    return fmt::format("{} up to {} past the end of {}", verb,
                       Count(last + 1 - tensor_size, "element"), role);
  if (first < 0)
    return fmt::format("{} up to {} before the start of {}", verb, Count(-first, "element"), role);
  return fmt::format("changed its input {}, from element {} to {}", role, first, last);
}

std::unique_ptr<Kernel> NewOwnKernel(const Call& call) {
  if (!call.operation->spec().has_own_kernel) {
    throw UsageError(
        fmt::format("heddle has no kernel of its own for {0}, so name yours, as in `heddle check "
                    "kernel.cu --op "
                    "{0}`. To judge a saved result, --inputs must hold it under the name out.",
                    call.operation->spec().name));
  }
  if (!IsFloat(call.base.precision.dtype) || call.base.precision.tf32) {
    throw UsageError(fmt::format("heddle's own kernels take f64, f32, f16 or bf16, not {}",
                                 call.base.precision.ToString()));
  }
  return std::make_unique<OwnKernel>(*call.operation);
}

}  // namespace heddle::check
