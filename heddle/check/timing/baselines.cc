#include "heddle/check/timing/baselines.h"

#include <fmt/format.h>

#include "heddle/check/torch_function.h"
#include "heddle/check/users_spec.h"
#include "heddle/core/statistics.h"
#include "heddle/core/text.h"

namespace heddle::check {
namespace {

constexpr const char* kOwnName = "heddle's kernel";
// One that is this many times as slow as another is not worth more calls.
constexpr double kHopeless = 2;

}  // namespace

Baselines::Baselines(const Contestant& contestant, Progress& progress,
                     std::vector<std::string>& not_tried)
    : contestant_(contestant),
      not_tried_(not_tried),
      function_name_(contestant.reference != nullptr ? "the reference" : "PyTorch"),
      forward_(contestant.reference) {
  if (forward_ == nullptr) LoadBuiltInOperation(progress);
  if (forward_ != nullptr && contestant.device.kind() == DeviceKind::kCuda &&
      !forward_->abilities().can_use_gpu) {
    NoteLack(function_name_, "it does not run on the GPU");
    forward_ = nullptr;
  }
  if (forward_ != nullptr && contestant.backward != nullptr)
    backward_ = forward_->Backward(contestant.forward.base);
  if (contestant.reference != nullptr &&
      (forward_ == nullptr || !forward_->abilities().has_autograd))
    not_tried.emplace_back(
        "a limit by arithmetic, which is counted only in PyTorch on the kernel's device");
}

void Baselines::LoadBuiltInOperation(Progress& progress) {
  const ops::Signature& signature = contestant_.forward;
  const ops::Operation& operation = *signature.operation;
  const ops::Problem& base = signature.base;
  try {
    if (contestant_.request.kernel && operation.spec().has_own_kernel)
      own_ = harness::NewOwnKernel(signature);
  } catch (const UsageError& error) {
    NoteLack(kOwnName, error.what());
  }
  ops::OperationSpec spec = operation.spec();
  spec.layout_follows_call = false;
  spec.roles.assign(base.roles.begin(), base.roles.begin() + base.input_count() + 1);
  for (ops::Role& role : spec.roles) {
    role = {.name = role.name,
            .dims = role.dims,
            .access = role.is_output() ? ops::Access::kResult : ops::Access::kIn,
            .own_dtype = role.dtype};
  }
  SetUsualCall(spec);
  try {
    ReferenceOperation::Origin origin{
        .worker = LoadTorchFunction(operation, base, operation.FastTorchBody(base), folder_,
                                    contestant_.request.worker, progress),
        .device = &contestant_.device};
    // Measure gives each its value.
    for (const ops::Setting& setting : spec.settings) origin.settings[setting.name] = 0;
    built_in_ = std::make_unique<ReferenceOperation>(spec, origin);
    forward_ = built_in_.get();
  } catch (const UsageError& error) {
    NoteLack(function_name_, error.what());
  }
}

void Baselines::NoteLack(const std::string& name, std::string_view reason) {
  if (lacking_.insert(name).second)
    not_tried_.push_back(fmt::format("{} as a baseline: {}", name, Trim(LastLines(reason, 1))));
}

std::optional<harness::Reading> Baselines::Try(const std::string& name,
                                               const std::function<harness::Outcome()>& run) {
  try {
    const harness::Outcome outcome = run();
    if (outcome.end == harness::Outcome::End::kReturned) return outcome.reading;
    NoteLack(name, outcome.message);
  } catch (const UsageError& error) {
    NoteLack(name, error.what());
  }
  return std::nullopt;
}

void Baselines::Measure(const ops::Problem& problem, const ops::Inputs& inputs, int calls,
                        Timing& timing) {
  using harness::Meter;
  const auto time = [&](const std::string& name, const std::function<harness::Outcome()>& run) {
    std::vector<double> seconds;
    // The first call warms up.
    for (int call = 0; call <= calls; ++call) {
      const std::optional<harness::Reading> reading = Try(name, run);
      if (!reading || reading->seconds <= 0) return;
      if (call == 0) continue;
      if (reading->seconds > kHopeless * timing.baseline_seconds.value_or(HUGE_VAL)) return;
      seconds.push_back(reading->seconds);
    }
    if (Median(seconds) >= timing.baseline_seconds.value_or(HUGE_VAL)) return;
    timing.baseline = name;
    timing.baseline_seconds = Median(seconds);
  };
  if (own_ && !timing.with_backward)
    time(kOwnName, [&] { return own_->Run(problem, inputs, {.meter = Meter::kTime}); });

  const ops::Operation& operation =
      *(timing.with_backward ? *contestant_.backward : contestant_.forward).operation;
  const std::optional<double> arithmetic = operation.Arithmetic(problem);
  timing.operations = arithmetic.value_or(0);
  const ReferenceOperation* function = timing.with_backward ? backward_.get() : forward_;
  if (function == nullptr) return;
  ops::Problem settled = problem;
  for (const ops::Setting& setting : operation.spec().settings)
    settled.settings[setting.name] = operation.SettingOf(problem, setting.name);
  time(function_name_, [&] { return function->Measure(settled, inputs, Meter::kTime); });
  if (arithmetic || !function->abilities().has_autograd) return;
  const auto count = [&] { return function->Measure(settled, inputs, Meter::kOperations); };
  timing.operations = Try(function_name_, count).value_or(harness::Reading()).operations;
}

}  // namespace heddle::check
