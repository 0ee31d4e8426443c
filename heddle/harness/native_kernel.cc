#include "heddle/harness/native_kernel.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/core/confinement.h"
#include "heddle/core/files.h"
#include "heddle/core/text.h"
#include "heddle/harness/elf_file.h"
#include "heddle/harness/generated_code.h"
#include "heddle/harness/infer_call.h"
#include "heddle/harness/native_worker.h"
#include "heddle/harness/protocol.h"
#include "heddle/harness/reproducer.h"

namespace heddle::harness {
namespace {

// Loading runs a library's constructors, which get this long on top of --timeout.
constexpr double kExtraLoadSeconds = 5;
// compute-sanitizer slows a kernel by a hundred times or more.
constexpr double kSanitizedSeconds = 120;

// Without a GPU, the first of these that has all of a kernel's instructions is taken: Hopper, and
// Blackwell for data centres and for desktops.
constexpr int kCapabilitiesWithoutGpu[] = {90, 100, 120};
constexpr std::string_view kLacksInstruction = ".target";  // In a complaint of ptxas.

Path WorkerProgram(const WorkerOptions& options) {
  if (!options.program.empty()) return options.program;
  if (const auto beside = FindProgram(ThisProgram().parent_path() / "heddle")) return *beside;
  return "heddle";
}

KernelFile WithMacros(KernelFile file) {
  for (const Override& macro : file.overrides)
    file.compiler_flags.push_back("-D" + macro.ToString());
  return file;
}

}  // namespace

NativeKernel::NativeKernel(const KernelFile& file, WorkerOptions options, Progress& progress)
    : WorkerKernel(WithMacros(file), std::move(options), progress) {}

DeviceKind NativeKernel::ChooseDevice() const {
  const DeviceKind written_for = DeviceKindOf(file_);
  if (written_for == DeviceKind::kCuda && options_.device == DeviceKind::kCpu &&
      file_.kind == KernelFile::Kind::kSource) {
    throw UsageError(
        fmt::format("{} is a CUDA kernel, and cannot run with --device cpu", file_.ToString()));
  }
  return options_.device.value_or(written_for);
}

std::string NativeKernel::CompleteSignature(ops::SignatureOptions& options) const {
  return file_.kind == KernelFile::Kind::kSource ? InferCall(file_, options, progress_) : "";
}

std::string NativeKernel::CompileOnly(const ops::Signature& signature) {
  if (file_.kind != KernelFile::Kind::kSource) return {};
  const EntryPoint entry = EntryPointOf(file_, signature);
  std::optional<CompileError> first;
  for (const int capability : kCapabilitiesWithoutGpu) {
    const Target target{DeviceKind::kCuda, capability};
    try {
      const Path library = BuildKernel(file_, entry.launcher, target, progress_).library;
      if (std::ranges::count(ElfFile::Read(library).symbols, entry.symbol) == 0) {
        throw UsageError(fmt::format("{} compiles, but has no function '{}' that can be called",
                                     file_.ToString(), entry.symbol));
      }
      return "sm_" + target.Architecture();
    } catch (const CompileError& error) {
      if (!first) first = error;
      if (!Contains(error.output, kLacksInstruction)) break;
    }
  }
  throw CompileError(*first);
}

void NativeKernel::CompileAhead(const std::string& symbol, Device& device) const {
  try {
    if (!NeedsLauncher(file_, symbol))
      BuildKernel(file_, "", Target::Of(device), Progress::Silent());
  } catch (const UsageError&) {
    return;  // Bind meets the same error.
  }
}

void NativeKernel::Bind(const ops::Signature& signature, Device& device) {
  if (file_.kind != KernelFile::Kind::kSource && !ops::IsIdentifier(signature.symbol))
    throw UsageError(fmt::format("{} can be called only from its source", signature.symbol));
  WorkerKernel::Bind(signature, device);
  const EntryPoint entry = EntryPointOf(file_, signature);
  symbol_ = entry.symbol;
  built_ = BuildKernel(file_, entry.launcher, Target::Of(device), progress_);
  Start();
}

void NativeKernel::Start() {
  auto [ours, theirs] = Channel::Pair();
  std::vector<std::string> argv = wrapper_;
  argv.insert(argv.end(), {WorkerProgram(options_), std::string(kWorkerArgument)});
  const Command command{
      .argv = argv, .environment = options_.environment, .channel = theirs.descriptor()};
  worker_ = std::make_unique<Process>(
      options_.confinement != nullptr ? options_.confinement->Confine(command, 0) : command);
  theirs.Close();
  channel_ = std::move(ours);
  Require({{"request", "device"}, {"device", Name(device_->kind())}});
  if (!built_.library.empty()) Load();
}

void NativeKernel::Load() {
  const Json reply = Require(
      {{"request", "load"}, {"file", BytesAsJson(built_.library.string())}, {"function", symbol_}},
      options_.timeout ? *options_.timeout + kExtraLoadSeconds : kSetupSeconds);
  abilities_ = AbilitiesFromJson(reply.at("abilities"));
}

void NativeKernel::Switch(Path library, std::string symbol) {
  built_.library = std::move(library);
  symbol_ = std::move(symbol);
  if (worker_) Load();
}

void NativeKernel::CompleteRunRequest(Json& request) const {
  request["copy_tensors"] = !wrapper_.empty() && arena_gpu_ != LogicalGpu::Host();
}

std::optional<std::string> NativeKernel::Sanitize(SanitizerTool tool, const ops::Problem& problem,
                                                  const ops::Inputs& inputs) {
  const std::optional<Path> sanitizer = FindCudaTool("compute-sanitizer");
  if (!sanitizer || !options_.sanitize) return std::nullopt;
  NativeKernel copy(file_, options_, Progress::Silent());
  copy.WorkerKernel::Bind(*signature_, *device_);
  copy.Switch(built_.library, symbol_);
  copy.wrapper_ = {*sanitizer,      "--tool", std::string(ToolName(tool)), "--show-backtrace", "no",
                   "--print-limit", "4"};
  const bool ran = copy.RunToEnd(problem, inputs);
  const std::string& transcript = *copy.transcript_;
  const std::scoped_lock lock(progress_mutex_);
  progress_.Detail(transcript);
  const bool checked =
      ran && Contains(transcript, " SUMMARY: ") && !Contains(transcript, "not supported");
  return checked || Contains(transcript, "= Invalid __") ? std::optional(transcript) : std::nullopt;
}

bool NativeKernel::RunToEnd(const ops::Problem& problem, const ops::Inputs& inputs) {
  transcript_.emplace();
  bool ran = false;
  try {
    ran = Run(problem, inputs, {.guard_pages = true}).end == Outcome::End::kReturned;
  } catch (const UsageError& error) {
    *transcript_ += fmt::format("{}\n", error.what());
  }
  // It reports some things only as its program ends.
  if (worker_) {
    channel_->Close();
    worker_->Finish(Deadline::After(kSetupSeconds));
    *transcript_ += worker_->output().Take();
  }
  return ran;
}

double NativeKernel::SecondsFor(const ops::Problem& problem) const {
  return wrapper_.empty() ? WorkerKernel::SecondsFor(problem) : kSanitizedSeconds;
}

std::optional<Reproducer> NativeKernel::WriteReproducer(
    const ops::Problem& problem, const std::vector<SavedTensor>& saved) const {
  return ReproducerOf(file_, *signature_, device_->kind(), problem, saved);
}

}  // namespace heddle::harness
