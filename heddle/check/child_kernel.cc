#include "heddle/check/child_kernel.h"

#include <fmt/core.h>

#include "heddle/check/arena.h"
#include "heddle/check/compile.h"
#include "heddle/check/worker.h"
#include "heddle/core/error.h"
#include "heddle/core/float16.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"

namespace heddle::check {
namespace {

using End = Outcome::End;

// Starting CUDA can take this long on a busy machine with many GPUs.
constexpr double kSetupSeconds = 60;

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

std::vector<std::string> CallRequest(const Call& call, const Problem& problem, const Arena& arena,
                                     bool apart) {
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

}  // namespace

ChildKernel::ChildKernel(const Call& call, const CheckOptions& options, Path library,
                         Device& device, Progress& progress)
    : call_(call),
      options_(options),
      library_(std::move(library)),
      symbol_(EntrySymbol(call, options)),
      device_(device),
      progress_(progress),
      stage_(options.pointers.value_or(device.kind()) == DeviceKind::kCpu ? LogicalGpu::Host()
                                                                          : LogicalGpu(device)) {
  Start();
}

void ChildKernel::Start() {
  auto [ours, theirs] = Channel::Pair();
  std::vector<std::string> argv = wrapper_;
  argv.insert(argv.end(), {WorkerProgram(options_), std::string(kWorkerArgument)});
  worker_.emplace(Command{.argv = argv, .channel = theirs.descriptor()});
  theirs.Close();
  channel_ = std::move(ours);
  worker_has_memory_ = false;
  Require({"device", std::string(Name(device_.kind()))});
  Require({"load", library_, symbol_});
}

void ChildKernel::Switch(Path library, std::string symbol) {
  library_ = std::move(library);
  symbol_ = std::move(symbol);
  if (worker_) Require({"load", library_, symbol_});
}

bool ChildKernel::runs_in_parallel() const {
  if (device_.kind() == DeviceKind::kCuda) return true;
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
  transcript_.clear();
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
    transcript_ += worker_->output().Take();
  }
  worker_.reset();
  wrapper_.clear();
  progress_.Detail(transcript_);
  const bool checked =
      ran && Contains(transcript_, " SUMMARY: ") && !Contains(transcript_, "not supported");
  return checked || Contains(transcript_, "= Invalid __") ? std::optional(transcript_)
                                                          : std::nullopt;
}

void ChildKernel::ShareMemory(int64_t bytes) {
  if (bytes > memory_.bytes) {
    // The old block stays until the worker has let go of it.
    const SharedMemory old =
        std::exchange(memory_, stage_.device().NewSharedMemory(RoundUp(bytes, 32 << 20)));
    worker_has_memory_ = false;
    ShareMemory(bytes);
  } else if (!std::exchange(worker_has_memory_, true)) {
    Require({"map", std::string(Name(stage_.device().kind())), std::to_string(memory_.bytes),
             memory_.token},
            memory_.descriptor);
  }
}

ChildKernel::Reply ChildKernel::Ask(const std::vector<std::string>& request, double seconds,
                                    int attachment) {
  channel_->Send(request, attachment);
  const Process::Wake wake = worker_->Await(Deadline::After(seconds), channel_->descriptor());
  const auto message = wake == Process::Wake::kReadable ? channel_->Receive() : std::nullopt;
  const bool answered = message && message->fields.size() == 2;
  Reply reply{End::kCrashed, answered ? message->fields[1] : ""};
  if (answered && message->fields[0] == "ok") reply.end = End::kReturned;
  if (wake == Process::Wake::kDeadline) {
    reply = {End::kHung,
             fmt::format("it had not returned after {:.3g} s (see --timeout)", seconds)};
  } else if (!answered) {
    reply.text = "its process " + worker_->Finish(Deadline::After(2)).Describe();
  }

  std::string output = worker_->output().Take();
  if (!wrapper_.empty()) transcript_ += output;
  fault_offset_.reset();
  if (const size_t mark = output.rfind(kFaultMark); mark != std::string::npos) {
    fault_offset_ = std::strtoll(output.c_str() + mark + kFaultMark.size(), nullptr, 10);
    output.resize(mark);
  }
  const std::string last_words = Printable(LastLines(output, 8));
  if (reply.end != End::kReturned) worker_.reset();
  if (last_words.empty()) return reply;
  if (reply.end == End::kReturned) {
    progress_.Detail("the kernel printed:\n" + last_words);
  } else {
    reply.text += fmt::format(", after printing:\n{}", last_words.substr(0, 2000));
  }
  return reply;
}

void ChildKernel::Require(const std::vector<std::string>& request, int attachment) {
  const Reply reply =
      Ask(request, options_.timeout && request[0] == "load" ? *options_.timeout + 5 : kSetupSeconds,
          attachment);
  if (reply.end != End::kReturned)
    throw UsageError(fmt::format("cannot run {}: {}", options_.kernel.string(), reply.text));
}

// Allows for a kernel a hundred times slower than a plain loop.
double ChildKernel::SecondsFor(const Problem& problem) const {
  if (!wrapper_.empty()) return 2 * kSetupSeconds;
  const double slowest_rate = device_.kind() == DeviceKind::kCpu ? 2e7 : 1e9;
  return options_.timeout.value_or(4 + call_.operation->Work(problem.sizes) / slowest_rate);
}

Outcome ChildKernel::Run(const Problem& problem, const Inputs& inputs,
                         const Surroundings& surroundings) {
  if (!worker_) Start();
  Arena arena(call_, problem, surroundings);
  ShareMemory(arena.bytes());
  arena.Prepare(Tensor(stage_, memory_.data, {arena.bytes()}, {1}, DType::kU8), inputs);
  const Reply reply =
      Ask(CallRequest(call_, problem, arena, !wrapper_.empty() && stage_ != LogicalGpu::Host()),
          SecondsFor(problem));
  Outcome outcome{.end = reply.end, .message = reply.text};
  if (reply.end == End::kReturned) arena.Collect(inputs[0].gpu(), outcome);
  if (const auto trespass = fault_offset_ ? arena.ExplainFault(*fault_offset_) : std::nullopt) {
    outcome.trespasses.push_back(*trespass);
  }
  return outcome;
}

}  // namespace heddle::check
