#include "heddle/check/checker.h"

#include <fmt/format.h>

#include "heddle/check/given_inputs.h"
#include "heddle/check/huge.h"
#include "heddle/check/investigation.h"
#include "heddle/check/sweep.h"
#include "heddle/core/error.h"
#include "heddle/harness/open_kernel.h"

namespace heddle::check {

Checker::Checker(Request request, Progress& progress)
    : request_(std::move(request)), progress_(progress) {
  if (request_.kernel) {
    SetUpUsersKernel();
  } else {
    SetUpWithoutKernel();
  }
}

std::optional<Tensor> Checker::ResolveSignature() {
  ops::SignatureOptions options = request_.signature;
  if (reference_.operation) options.operation = reference_.operation.get();
  signature_ = ops::MakeSignature(options);
  std::optional<Tensor> recorded;
  if (!request_.inputs.empty()) recorded = AdoptInputs(request_, signature_);
  // Bad sizes are refused before a long compilation.
  PlanSweep(signature_, harness::Abilities(), request_, request_.MeshOrOneRank(), *device_);
  return recorded;
}

void Checker::SetUpUsersKernel() {
  kernel_name_ = request_.kernel->ToString();
  std::unique_ptr<harness::WorkerKernel> kernel =
      harness::OpenKernel(*request_.kernel, request_.worker, progress_);
  device_ = &GetDevice(kernel->ChooseDevice());
  doubt_about_call_ = kernel->CompleteSignature(request_.signature);
  if (request_.reference) {
    reference_ = LoadReference(*request_.reference, request_.worker, request_.signature.precision,
                               *device_, progress_);
  }
  ResolveSignature();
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

Verdict Checker::Judge() {
  Verdict verdict = Investigate(signature_, *kernel_, *device_, request_, progress_);
  if (request_.huge && verdict.report.passed())
    TryHugeShape(signature_, *kernel_, *device_, verdict);
  if (!verdict.report.passed() && !doubt_about_call_.empty()) {
    throw UsageError(
        doubt_about_call_ +
        " In the usual order the kernel fails, which shows nothing unless that order is right.");
  }
  if (kernel_->results_seen() > results()) {
    verdict.report.not_tried.push_back(
        fmt::format("the last {} of the kernel's {} results, which have no reference",
                    kernel_->results_seen() - results(), kernel_->results_seen()));
  }
  verdict.report.subject = {{"kernel", kernel_name_},
                            {"op", signature_.operation->spec().name},
                            {"dtype", signature_.base.precision.ToString()},
                            {"device", std::string(Name(device_->kind()))},
                            {"mesh", request_.MeshOrOneRank().ToString()}};
  return verdict;
}

}  // namespace heddle::check
