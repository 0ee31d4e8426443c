#include "heddle/check/child_kernel.h"

#include <fmt/format.h>

#include "heddle/check/compile.h"
#include "heddle/check/worker.h"
#include "heddle/core/confinement.h"
#include "heddle/core/error.h"
#include "heddle/core/files.h"
#include "heddle/core/float16.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"

namespace heddle::check {
namespace {

using End = Outcome::End;

Path WorkerProgram(const CheckOptions& options) {
  if (!options.program.empty()) return options.program;
  if (const auto beside = FindProgram(ThisProgram().parent_path() / "heddle")) return *beside;
  return "heddle";
}

std::string RealWord(double value, DType dtype) {
  // A float lies in the low half of its register.
  return fmt::format("r{}", dtype == DType::kF32 ? BitCast<uint32_t>(static_cast<float>(value))
                                                 : BitCast<int64_t>(value));
}

}  // namespace

ChildKernel::ChildKernel(const Call& call, const CheckOptions& options, Path library,
                         Device& device, Progress& progress)
    : WorkerKernel(options, progress), library_(std::move(library)), symbol_(EntrySymbol(call)) {
  Bind(call, device);
  Start();
}

void ChildKernel::Start() {
  auto [ours, theirs] = Channel::Pair();
  std::vector<std::string> argv = wrapper_;
  argv.insert(argv.end(), {WorkerProgram(options_), std::string(kWorkerArgument)});
  const Command command{
      .argv = argv, .environment = options_.worker_environment, .channel = theirs.descriptor()};
  worker_ = std::make_unique<Process>(
      options_.confinement != nullptr ? options_.confinement->Confine(command, 0) : command);
  theirs.Close();
  channel_ = std::move(ours);
  Require({"device", is_on_gpu_ ? "cuda" : "cpu"});
  Load();
}

void ChildKernel::Load() {
  Require({"load", library_, symbol_}, options_.timeout ? *options_.timeout + 5 : kSetupSeconds);
}

void ChildKernel::Switch(Path library, std::string symbol) {
  library_ = std::move(library);
  symbol_ = std::move(symbol);
  if (worker_) Load();
}

bool ChildKernel::runs_in_parallel() const {
  if (is_on_gpu_) return true;
  const std::string bytes = ReadFile(library_, int64_t{4} << 30);
  return Contains(bytes, "GOMP_") || Contains(bytes, "__kmpc") ||
         Contains(bytes, "pthread_create") || Contains(bytes, "_M_start_thread");
}

std::optional<std::string> ChildKernel::Sanitize(const std::string& tool, const Problem& problem,
                                                 const Inputs& inputs) {
  const std::optional<Path> sanitizer = FindCudaTool("compute-sanitizer");
  if (!sanitizer || !options_.sanitize) return std::nullopt;
  worker_.reset();
  wrapper_ = {*sanitizer, "--tool", tool, "--show-backtrace", "no", "--print-limit", "4"};
  transcript_.emplace();
  bool ran = false;
  try {
    ran = Run(problem, inputs, {.tight = true}).end == End::kReturned;
  } catch (const UsageError& error) {
    progress_.Detail(error.what());
  }
  // It reports some things only as its program ends.
  if (worker_) {
    channel_->Close();
    worker_->Finish(Deadline::After(kSetupSeconds));
    *transcript_ += worker_->output().Take();
  }
  worker_.reset();
  wrapper_.clear();
  const std::string transcript = *std::exchange(transcript_, {});
  progress_.Detail(transcript);
  const bool checked =
      ran && Contains(transcript, " SUMMARY: ") && !Contains(transcript, "not supported");
  return checked || Contains(transcript, "= Invalid __") ? std::optional(transcript) : std::nullopt;
}

double ChildKernel::SecondsFor(const Problem& problem) const {
  return wrapper_.empty() ? WorkerKernel::SecondsFor(problem) : 2 * kSetupSeconds;
}

std::vector<std::string> ChildKernel::CallRequest(const Problem& problem, const Arena& arena,
                                                  const Surroundings& /*surroundings*/) const {
  const Call& call = *call_;
  const bool apart = !wrapper_.empty() && stage_ != LogicalGpu::Host();
  using Kind = Argument::Kind;
  std::vector<std::string> request{"call"};
  for (const Argument& argument : call.arguments) {
    const std::string& name = argument.name;
    if (argument.kind == Kind::kTensor) {
      const Role& role = problem.roles[problem.IndexOf(name)];
      if (apart)
        request.push_back(
            fmt::format("a{}", NumElements(role.ShapeAt(problem.sizes)) * SizeOf(role.dtype)));
      request.push_back(fmt::format("p{}", arena.OffsetOf(problem.IndexOf(name))));
    } else if (argument.kind == Kind::kSetting) {
      request.push_back(
          RealWord(problem.Setting(name, call.operation->DefaultSetting(name, problem.sizes)),
                   argument.dtype));
    } else if (argument.kind == Kind::kReal) {
      request.push_back(RealWord(argument.real, argument.dtype));
    } else {
      request.push_back(
          fmt::format("i{}", argument.kind == Kind::kSize ? problem.size(name) : argument.integer));
    }
  }
  for (const int64_t gap : arena.GapOffsets()) request.push_back(fmt::format("g{}", gap));
  return request;
}

}  // namespace heddle::check
