#include "heddle/check/checker.h"

#include <fmt/format.h>

#include <algorithm>
#include <future>

#include "heddle/check/built_in_backward.h"
#include "heddle/check/given_inputs.h"
#include "heddle/check/huge.h"
#include "heddle/check/investigation.h"
#include "heddle/check/problem_operation.h"
#include "heddle/check/sweep.h"
#include "heddle/check/timing/timing.h"
#include "heddle/core/error.h"
#include "heddle/core/text.h"
#include "heddle/harness/open_kernel.h"

namespace heddle::check {

namespace {

// Each gradient and cotangent lies in memory as the tensor that it belongs to.
ops::Signature BackwardSignature(const ops::Operation& operation, const ops::Signature& forward) {
  ops::Signature backward = ops::MakeSignature({.operation = &operation,
                                                .precision = forward.base.precision,
                                                .tolerance = forward.tolerance});
  backward.rules = forward.rules;
  backward.given = forward.given;
  backward.base.settings = forward.base.settings;
  for (size_t index = 0; index < backward.layouts.size(); ++index) {
    const ops::Role& role = backward.base.roles[index];
    const int owner = role.access == ops::Access::kCotangent
                          ? forward.base.input_count() + role.position
                          : forward.base.IndexOf(role.of.empty() ? role.name : role.of);
    backward.layouts[index] = forward.layouts[owner];
  }
  return backward;
}

// False if a run returns without any; one that fails is left for the sweep to judge. Asking first
// spares a kernel without gradients the start of PyTorch for a built-in operation's.
bool HasGradients(const ops::Signature& backward, harness::Kernel& kernel, const Request& request,
                  Device& device) {
  const Trial trial = FirstTrial(backward, request, device);
  const harness::Outcome outcome =
      kernel.Run(trial.problem, MakeInputs(*backward.operation, trial, LogicalGpu::Host()), {});
  return outcome.end != harness::Outcome::End::kReturned ||
         std::ranges::any_of(outcome.outputs, [](const Tensor& one) { return one.numel() > 0; });
}

}  // namespace

Checker::Checker(Request request, Progress& progress)
    : request_(std::move(request)), progress_(progress) {
  if (request_.kernel) {
    SetUpUsersKernel();
  } else {
    SetUpWithoutKernel();
  }
}

std::optional<Tensor> Checker::ResolveSignature() {
  signature_ = ops::MakeSignature(request_.signature);
  std::optional<Tensor> recorded;
  if (!request_.inputs.empty()) recorded = AdoptInputs(request_, signature_);
  // Bad sizes are refused before a long compilation.
  PlanSweep(signature_, harness::Abilities(), request_, request_.MeshOrOneRank(), *device_);
  return recorded;
}

void Checker::LoadUsersReference(const harness::Abilities& kernel) {
  if (request_.has_problem()) reference_ = LoadProblem(request_, kernel, *device_, progress_);
  if (request_.reference) {
    reference_ = LoadReference(*request_.reference, request_.signature.shape, request_.worker,
                               *device_, progress_);
  }
  if (reference_ && request_.mesh) {
    const ops::Signature whole =
        ops::MakeSignature({.operation = reference_.get(), .shape = request_.signature.shape});
    const Trial trial = FirstTrial(whole, request_, *device_);
    reference_ =
        reference_->ForMesh(trial.problem, MakeInputs(*reference_, trial, LogicalGpu::Host()));
  }
  if (reference_) request_.signature.operation = reference_.get();
}

void Checker::SetUpUsersKernel() {
  kernel_name_ = request_.kernel->ToString();
  std::unique_ptr<harness::WorkerKernel> kernel =
      harness::OpenKernel(*request_.kernel, request_.worker, progress_);
  const DeviceKind kind = kernel->ChooseDevice();
  // All that needs no GPU is done first, so that a laptop finds the mistakes in a call.
  const bool lacks_gpu = kind == DeviceKind::kCuda && CudaDeviceCount() == 0;
  device_ = &GetDevice(lacks_gpu ? DeviceKind::kCpu : kind);
  // Importing PyTorch takes seconds, and so does nvcc.
  std::future<void> compiled;
  if (request_.reference && request_.signature.call && !lacks_gpu) {
    compiled = std::async(std::launch::async, &harness::WorkerKernel::CompileAhead, kernel.get(),
                          request_.signature.call->symbol, std::ref(*device_));
  }
  LoadUsersReference(kernel->abilities());
  if (compiled.valid()) compiled.get();
  doubt_about_call_ = kernel->CompleteSignature(request_.signature);
  ResolveSignature();
  if (lacks_gpu) {
    const std::string target = kernel->CompileOnly(signature_);
    throw DeviceError(
        (target.empty() ? ""
                        : fmt::format("{} compiles for {} and its call fits, but it was not run. ",
                                      kernel_name_, target)) +
        "CUDA is not available: " + WhyNoCuda());
  }
  kernel->Bind(signature_, *device_);
  // A function that has no parameter for a flag is built for the default.
  const auto& parameters = kernel->abilities().parameters;
  for (const ops::SizeSpec& size : signature_.operation->spec().sizes) {
    ops::SizeRule& rule = signature_.rules.at(size.name);
    if (size.is_flag && rule.is_free() && parameters && !parameters->contains(size.name))
      rule.built_in = size.otherwise;
  }
  kernel_ = std::move(kernel);
}

void Checker::SetUpWithoutKernel() {
  device_ = request_.worker.device ? &GetDevice(*request_.worker.device) : &DefaultDevice();
  // A user's kernel says by its source what it takes, so the file decides only here.
  if (!request_.inputs.empty() && !request_.signature.precision)
    request_.signature.precision = PrecisionOfInputs(request_);
  const std::optional<Tensor> recorded = ResolveSignature();
  if (!recorded) {
    kernel_name_ = "built-in";
    kernel_ = harness::NewOwnKernel(signature_);
    return;
  }
  if (signature_.base.output_count > 1)
    throw UsageError(
        "of the results in --inputs only out can be judged; drop the others from --call");
  if (request_.time) throw UsageError("an output from --inputs cannot be timed; name its kernel");
  if (request_.mesh) throw UsageError("an output from --inputs cannot be sharded; drop --mesh");
  for (const ops::SizeSpec& size : signature_.operation->spec().sizes) {
    if (size.is_flag && signature_.rule(size.name).is_free())
      throw UsageError(
          fmt::format("say how the output was made, with --shape {}=0 or 1", size.name));
  }
  signature_.base.roles.back().dtype = IsFloat(recorded->dtype()) ? recorded->dtype() : DType::kF32;
  kernel_name_ = "recorded in " + request_.inputs.string();
  kernel_ = harness::NewRecordedKernel(*recorded, signature_.given);
}

void Checker::JudgeGradients(harness::Kernel& kernel, const Request& request, Progress& progress,
                             Verdict& verdict) {
  CheckReport& report = verdict.report;
  if (!request.gradients) {
    report.not_tried.emplace_back("gradients, by request");
    return;
  }
  if (!backward_) {
    backward_ = reference_ ? reference_->Backward(signature_.base)
                           : BackwardOfBuiltIn(*signature_.operation, signature_.base,
                                               request.worker, *device_, progress_);
    if (backward_) backward_signature_ = BackwardSignature(*backward_, signature_);
  }
  if (!backward_) {
    report.not_tried.emplace_back("gradients, which the reference does not have");
    return;
  }
  kernel.Rebind(backward_signature_);
  Verdict gradients;
  try {
    if (HasGradients(backward_signature_, kernel, request, *device_))
      gradients = Investigate(backward_signature_, kernel, *device_, request, progress);
  } catch (const UsageError& error) {
    throw UsageError(
        fmt::format("the results are right, but their gradients cannot be checked; --no-grad skips "
                    "them.\n{}",
                    Capitalised(error.what())));
  }
  if (gradients.report.trials == 0) {
    report.not_tried.emplace_back(
        "gradients, which the kernel's or the reference's results do not have");
    return;
  }
  has_gradients_ = true;
  for (const ops::Role& role : signature_.base.roles) {
    if (role.access == ops::Access::kResult && IsFloat(role.dtype) &&
        std::ranges::count(backward_signature_.base.roles, "cotangent_" + role.name,
                           &ops::Role::name) == 0)
      report.not_tried.push_back(fmt::format(
          "gradients that flow in through {}, which is taken for a saved statistic", role.Label()));
  }
  report.trials += gradients.report.trials;
  report.closest_call = std::max(report.closest_call, gradients.report.closest_call);
  for (const std::string& line : gradients.report.tried)
    report.tried.push_back("backward, " + line);
  for (const std::string& line : gradients.report.not_tried) {
    if (std::ranges::count(report.not_tried, line) == 0)
      report.not_tried.push_back("backward, " + line);
  }
  report.findings = std::move(gradients.report.findings);
  verdict.reproductions = std::move(gradients.reproductions);
  if (!report.passed()) verdict.signature = &backward_signature_;
}

Verdict Checker::Judge(harness::Kernel& kernel, const Request& request, Progress& progress) {
  kernel.Rebind(signature_);
  Verdict verdict = Investigate(signature_, kernel, *device_, request, progress);
  verdict.signature = &signature_;
  if (verdict.report.trials == 0)
    throw UsageError("the kernel gives none of the outputs, so nothing was compared");
  if (request.huge && verdict.report.passed()) TryHugeShape(signature_, kernel, *device_, verdict);
  if (!verdict.report.passed() && !doubt_about_call_.empty()) {
    throw UsageError(
        doubt_about_call_ +
        " In the usual order the kernel fails, which shows nothing unless that order is right.");
  }
  const auto results =
      std::ranges::count(signature_.base.roles, ops::Access::kResult, &ops::Role::access);
  if (const int seen = kernel.results_seen(); seen > std::max<int64_t>(results, 1)) {
    verdict.report.not_tried.push_back(fmt::format(
        "the last {} of the kernel's {} results, which have no reference", seen - results, seen));
  }
  if (reference_ && request.mesh) {
    const ops::OperationSpec& spec = reference_->spec();
    const bool has_model_axis = !spec.model_size.empty();
    verdict.report.tried.push_back(fmt::format(
        "the mesh splits {}{}",
        has_model_axis && request.mesh->ndim() > 1 ? spec.data_size + ", and its last axis " : "",
        has_model_axis ? spec.model_size : spec.data_size));
  }
  if (verdict.report.passed() && kernel.abilities().has_autograd && !request.has_problem())
    JudgeGradients(kernel, request, progress, verdict);
  verdict.report.subject = {{"kernel", kernel_name_},
                            {"op", signature_.operation->spec().name},
                            {"dtype", signature_.base.precision.ToString()},
                            {"device", std::string(Name(device_->kind()))},
                            {"mesh", request.MeshOrOneRank().ToString()}};
  return verdict;
}

void Checker::Time(Verdict& verdict) {
  TimeKernel({.request = request_,
              .device = *device_,
              .kernel = *kernel_,
              .forward = signature_,
              .backward = has_gradients_ ? &backward_signature_ : nullptr,
              .reference = reference_.get()},
             progress_, verdict);
}

Verdict Checker::JudgeOther(harness::Kernel& kernel, uint64_t seed) {
  Request request = request_;
  request.seed = seed;
  return Judge(kernel, request, Progress::Silent());
}

}  // namespace heddle::check
