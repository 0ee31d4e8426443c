#include "heddle/check/check.h"

#include <fmt/core.h>

#include <algorithm>

#include "heddle/check/bench.h"
#include "heddle/check/child_kernel.h"
#include "heddle/check/compile.h"
#include "heddle/check/wording.h"

namespace heddle {
namespace {

using check::Call;
using check::Outcome;
using check::Trial;
using check::TrialResult;

Device& ChooseDevice(const CheckOptions& options) {
  if (options.kernel.empty()) return options.device ? GetDevice(*options.device) : DefaultDevice();
  const DeviceKind written_for = check::KindOfKernel(options.kernel);
  if (written_for == DeviceKind::kCuda && options.device == DeviceKind::kCpu &&
      !check::IsSharedLibrary(options.kernel)) {
    throw UsageError(fmt::format("{} is a CUDA kernel, and cannot run with --device cpu",
                                 options.kernel.string()));
  }
  return GetDevice(options.device.value_or(written_for));
}

std::vector<Finding> Findings(const TrialResult& result) {
  std::vector<Finding> findings;
  if (result.aborted) {
    const bool hung = result.aborted->outcome.end == Outcome::End::kHung;
    findings.push_back({.cause = hung ? "hang" : "crash",
                        .summary = hung ? "the kernel hung" : "the kernel crashed",
                        .detail = result.aborted->outcome.message,
                        .bad = result.aborted->region});
  }
  if (result.unwritten.count > 0) {
    findings.push_back(
        {.cause = "output_unwritten",
         .summary = "never written: " + check::DescribeRegion(result.unwritten),
         .detail = "These elements still hold what they held on entry. " + result.remark,
         .bad = result.unwritten});
  }
  if (result.wrong.count > 0) {
    findings.push_back(
        {.cause = "unknown",
         .summary = "wrong: " + check::DescribeRegion(result.wrong),
         .detail = "The values differ from the reference by more than rounding can explain.",
         .bad = result.wrong});
  }
  if (result.trespass) {
    findings.push_back(
        {.cause = "out_of_bounds_write",
         .summary = "the kernel " + result.trespass->outcome.trespasses[0].Describe(),
         .detail = "Memory that it should not touch has changed.",
         .bad = result.trespass->region});
  }
  return findings;
}

}  // namespace

CheckReport Check(const CheckOptions& options, Progress& progress) {
  const Call call = check::ParseCall(options);
  const MeshShape mesh = MeshShape::Parse(options.mesh.empty() ? "1" : options.mesh);
  Device& device = ChooseDevice(options);
  const check::Sweep sweep = check::PlanSweep(call, options, mesh, device);
  const std::unique_ptr<check::Kernel> kernel =
      options.kernel.empty()
          ? check::NewOwnKernel(call)
          : std::make_unique<check::ChildKernel>(
                call, options, check::BuildKernel(options, device, progress), device, progress);
  check::Bench bench(call, *kernel,
                     DeviceMesh(mesh, {.devices = {&device}, .memory_cap = options.memory_cap}));

  CheckReport report{
      .subject = {{"kernel", options.kernel.empty() ? "built-in" : options.kernel.string()},
                  {"op", call.operation->spec().name},
                  {"dtype", call.base.precision.ToString()},
                  {"device", std::string(Name(device.kind()))},
                  {"mesh", mesh.ToString()}},
      .not_tried = sweep.not_tried};
  for (const Trial& trial : sweep.trials) {
    const std::string shape = check::FormatSizes(*call.operation, trial.problem.sizes, ",");
    const std::string status = fmt::format("trial {} of {}: {}, {} inputs", ++report.trials,
                                           sweep.trials.size(), shape, trial.inputs);
    progress.Status(status);
    const TrialResult result = bench.Run(trial);
    progress.Detail(fmt::format(
        "{}: {}", status,
        result.passed() ? fmt::format("{:.2g} of the tolerance", result.closest_call) : "fails"));
    report.closest_call = std::max(report.closest_call, result.closest_call);
    for (Finding& finding : Findings(result)) {
      const auto same = [&](const Finding& earlier) { return earlier.cause == finding.cause; };
      if (std::any_of(report.findings.begin(), report.findings.end(), same)) continue;
      for (const check::SizeSpec& size : call.operation->spec().sizes) {
        if (!call.Follows(size))
          finding.shape.emplace_back(size.name, trial.problem.size(size.name));
      }
      finding.inputs = trial.inputs;
      CheckOptions pinned = options;
      pinned.shape = shape;
      finding.rerun = check::CommandFor(pinned);
      report.findings.push_back(std::move(finding));
    }
    if (result.aborted) {
      report.not_tried.emplace_back("the rest of the sweep, after the kernel failed to return");
      break;
    }
  }
  report.tried = check::DescribeCoverage(call, std::span(sweep.trials).first(report.trials));
  return report;
}

}  // namespace heddle
