#include "heddle/check/subject.h"

#include <fmt/format.h>

#include "heddle/check/child_kernel.h"
#include "heddle/check/compile.h"
#include "heddle/check/huge.h"
#include "heddle/check/python/python_kernel.h"
#include "heddle/check/python/reference.h"
#include "heddle/check/saved.h"
#include "heddle/check/signature.h"
#include "heddle/kernels/copy.h"

namespace heddle::check {
namespace {

Device& ChooseDevice(const CheckOptions& options) {
  if (options.kernel.empty()) return options.device ? GetDevice(*options.device) : DefaultDevice();
  const DeviceKind written_for = KindOfKernel(options.kernel);
  if (written_for == DeviceKind::kCuda && options.device == DeviceKind::kCpu &&
      !IsSharedLibrary(options.kernel)) {
    throw UsageError(fmt::format("{} is a CUDA kernel, and cannot run with --device cpu",
                                 options.kernel.string()));
  }
  return GetDevice(options.device.value_or(written_for));
}

// Stands for a kernel that ran elsewhere, on the given inputs alone.
class RecordedKernel final : public Kernel {
 public:
  RecordedKernel(Tensor out, std::shared_ptr<const Inputs> inputs)
      : out_(std::move(out)), inputs_(std::move(inputs)) {}

  Outcome Run(const Problem& problem, const Inputs& inputs,
              const Surroundings& /*surroundings*/) override {
    for (size_t role = 0; role < inputs.size(); ++role) {
      const Tensor recorded = RoundFor(problem, problem.roles[role], (*inputs_)[role]);
      if (!Any(Differences(inputs[role], recorded,
                           Full(recorded.gpu(), recorded.shape(), DType::kF64, 0))))
        continue;
      return {.end = Outcome::End::kCrashed, .message = "it cannot be run on other inputs"};
    }
    return {.out = Clone(Cast(out_, problem.output().dtype), inputs[0].gpu())};
  }

 private:
  Tensor out_;
  std::shared_ptr<const Inputs> inputs_;
};

}  // namespace

Subject::Subject(const CheckOptions& asked, Progress& progress)
    : options_(asked),
      progress_(progress),
      kernel_name_(asked.kernel.empty() ? "built-in" : asked.kernel.string()) {
  if (options_.reference.empty() && !options_.arguments.empty())
    throw UsageError("--arg goes with --reference");
  if (IsPythonFunction(options_.kernel)) {
    LoadPython();
  } else {
    if (!options_.reference.empty() || (options_.kernel.empty() && !options_.vary.empty()))
      throw UsageError("--reference needs a Python kernel, and --vary a kernel of yours");
    if (IsSharedLibrary(options_.kernel) && !options_.vary.empty())
      throw UsageError("--vary needs the kernel's source");
    device_ = &ChooseDevice(options_);
    doubt_about_call_ = ReadCallFromSource(options_, progress);
    for (const std::string& setting : std::exchange(options_.settings, {}))
      options_.compiler_flags.push_back("-D" + setting);
  }
  if (options_.dtype.empty() && !options_.inputs.empty()) options_.dtype = DTypeOfInputs(options_);
  call_ = ParseCall(options_, reference_.get());
  const std::optional<Tensor> recorded =
      options_.inputs.empty() ? std::nullopt : AdoptInputs(options_, call_);
  // Bad sizes are refused before a long compilation.
  PlanSweep(call_, options_, MeshOf(options_), *device_);
  if (kernel_) {
    auto& python = static_cast<PythonKernel&>(*kernel_);
    for (auto& [name, rule] : call_.rules) {
      // A function that has no such parameter is built for the default.
      const SizeSpec& size = *call_.operation->FindSize(name);
      if (size.is_flag && rule.is_free() && !python.Takes(name)) rule.built_in = size.otherwise;
    }
    python.Bind(call_, *device_);
  } else if (!options_.kernel.empty()) {
    call_.needs_launcher = NeedsLauncher(call_, options_);
    BuiltKernel built = BuildKernel(call_, options_, *device_, progress);
    sources_ = std::move(built.sources);
    kernel_ = std::make_unique<ChildKernel>(call_, options_, built.library, *device_, progress);
  } else if (recorded) {
    if (!options_.mesh.empty())
      throw UsageError("an output from --inputs cannot be sharded; drop --mesh");
    for (const SizeSpec& size : call_.operation->spec().sizes) {
      if (size.is_flag && call_.rule(size.name).is_free())
        throw UsageError(
            fmt::format("say how the output was made, with --shape {}=0 or 1", size.name));
    }
    call_.base.roles.back().dtype = IsFloat(recorded->dtype()) ? recorded->dtype() : DType::kF32;
    kernel_ = std::make_unique<RecordedKernel>(*recorded, call_.given);
    kernel_name_ = "recorded in " + options_.inputs.string();
  } else {
    kernel_ = NewOwnKernel(call_);
  }
}

void Subject::LoadPython() {
  if (!options_.grid.empty() || !options_.compiler_flags.empty() ||
      !options_.extra_sources.empty() || options_.pointers)
    throw UsageError("--grid, --flag, --source and --pointers are for C, C++ and CUDA kernels");
  if (options_.op.empty() && options_.call.empty() && options_.reference.empty())
    throw UsageError("say what the kernel computes, with --op or --reference");
  auto python =
      std::make_unique<PythonKernel>(options_, options_.kernel, options_.kernel_socket, progress_);
  device_ = &GetDevice(options_.device.value_or(python->preferred_device()));
  if (!options_.reference.empty())
    reference_ = NewReferenceOperation(options_, *device_, progress_, results_);
  if (options_.op == "gatemlp" && options_.call.empty() && python->required_arguments() == 3)
    options_.call = "gatemlp(x, w_gate, w_up, out, tokens, hidden, inter)";
  kernel_ = std::move(python);
}

Verdict Subject::Judge() {
  Verdict verdict = Investigate(call_, *kernel_, *device_, options_, progress_);
  if (options_.huge && verdict.report.passed()) TryHugeShape(call_, *kernel_, *device_, verdict);
  if (!verdict.report.passed() && !doubt_about_call_.empty()) {
    throw UsageError(doubt_about_call_ +
                     " In the usual order the kernel fails, which shows "
                     "nothing unless that order is right.");
  }
  if (const auto* python = dynamic_cast<const PythonKernel*>(kernel_.get());
      python != nullptr && python->results_seen() > results_) {
    verdict.report.not_tried.push_back(
        fmt::format("the last {} of the kernel's {} results, which have no reference",
                    python->results_seen() - results_, python->results_seen()));
  }
  verdict.report.subject = {{"kernel", kernel_name_},
                            {"op", call_.operation->spec().name},
                            {"dtype", call_.base.precision.ToString()},
                            {"device", std::string(Name(device_->kind()))},
                            {"mesh", MeshOf(options_).ToString()}};
  return verdict;
}

}  // namespace heddle::check
