#include "heddle/harness/worker_kernel.h"

#include <fmt/format.h>

#include <csignal>

#include "heddle/core/error.h"
#include "heddle/core/machine.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"
#include "heddle/harness/native_worker.h"
#include "heddle/harness/protocol.h"

namespace heddle::harness {
namespace {

using End = Outcome::End;

// The deadline of a run allows for a kernel a hundred times slower than a plain loop. Rates are in
// units of Operation::Work for each second.
constexpr double kLeastSeconds = 4;
constexpr double kSlowestCpuRate = 2e7;
constexpr double kSlowestGpuRate = 1e9;
// On a busy machine, that deadline grows by at most this factor.
constexpr double kMostSlowdown = 20;
// A worker whose channel has closed is about to end, and its status says why.
constexpr double kSecondsToExit = 2;
// The arena grows in large steps, since each one must be mapped again by the worker.
constexpr int64_t kArenaStep = 32 << 20;
// An arena up to this size whose inputs are on the host is filled and examined there. A dozen small
// kernels would each wait for the turns of all other workers on the GPU, and two copies do not.
constexpr int64_t kMostBytesStaged = 8 << 20;
// A report quotes this much of what the kernel printed last.
constexpr size_t kLinesQuoted = 8;
constexpr size_t kCharactersQuoted = 2000;
// CUDA's words for a library that was built for another GPU. A kernel may print them itself.
constexpr std::string_view kBuiltForAnotherGpu = "no kernel image is available";

}  // namespace

struct WorkerKernel::Reply {
  End end = End::kCrashed;
  std::string message;
  Json json;
  // What ended the run is no fault of the kernel's, as when it is still being compiled.
  bool is_beyond_kernel = false;
  bool is_address_sanitizer_report = false;
  std::optional<int64_t> fault_offset;
};

void WorkerKernel::Bind(const ops::Signature& signature, Device& device) {
  signature_ = &signature;
  device_ = &device;
  const bool takes_host_memory = options_.pointers.value_or(device.kind()) == DeviceKind::kCpu;
  arena_gpu_ = takes_host_memory ? LogicalGpu::Host() : LogicalGpu(device);
}

void WorkerKernel::StartIfEnded() {
  if (worker_) return;
  worker_has_memory_ = false;
  Start();
}

void WorkerKernel::ShareMemory(int64_t bytes) {
  SharedMemory old;  // It stays until the worker has let go of it.
  if (bytes > memory_.bytes) {
    old = std::exchange(memory_, arena_gpu_->device().NewSharedMemory(RoundUp(bytes, kArenaStep)));
    worker_has_memory_ = false;
  }
  if (worker_has_memory_) return;
  Require({{"request", "map"},
           {"device", Name(arena_gpu_->device().kind())},
           {"bytes", memory_.bytes},
           {"token", BytesAsJson(memory_.token)}},
          kSetupSeconds, "run", memory_.descriptor);
  worker_has_memory_ = true;
}

WorkerKernel::Reply WorkerKernel::AwaitReply(double seconds) {
  double allowed = seconds;
  bool may_extend = !options_.timeout;
  while (true) {
    const Child::Wake wake = worker_->Await(Deadline::After(seconds), channel_->descriptor());
    if (wake == Child::Wake::kDeadline) {
      allowed = std::max(seconds, allowed);
      if (!std::exchange(may_extend, false))
        return {End::kHung,
                fmt::format("it had not returned after {:.3g} s (see --timeout)", allowed)};
      // A kernel that has had to wait for a core has not hung.
      seconds = allowed * (std::clamp(MeasureSlowdown(), 1.0, kMostSlowdown) - 1);
      allowed += seconds;
      continue;
    }
    std::optional<JsonMessage> message =
        wake == Child::Wake::kReadable ? ReceiveJson(*channel_) : std::nullopt;
    if (!message) break;
    const std::string status = message->json.value("status", "");
    if (status == "wait") {
      seconds = message->json.at("seconds");
      continue;
    }
    Reply reply{.message = message->json.value(status == "ok" ? "remark" : "reason", ""),
                .is_beyond_kernel = status == "unable"};
    if (status == "ok") reply.end = End::kReturned;
    if (status == "refused") reply.end = End::kRefused;
    reply.json = std::move(message->json);
    return reply;
  }
  const ExitStatus status = worker_->Finish(Deadline::After(kSecondsToExit));
  Reply reply{.message = "its process " + status.Describe(),
              .is_beyond_kernel = status.signal == SIGILL};
  if (reply.is_beyond_kernel) {
    reply.message += fmt::format(
        ". It uses an instruction that this CPU, {}, lacks; check it on another, or build it for "
        "this one",
        ProcessorName());
  }
  return reply;
}

void WorkerKernel::ReadOutput(Reply& reply) {
  std::string output = worker_->output().Take();
  if (transcript_) *transcript_ += output;
  if (const size_t mark = output.rfind(kFaultMark); mark != std::string::npos) {
    reply.fault_offset = std::strtoll(output.c_str() + mark + kFaultMark.size(), nullptr, 10);
    output.resize(mark);
  }
  if (TakeOwnOutput(output) && reply.end == End::kHung) {
    reply.is_beyond_kernel = true;
    reply.message =
        "it was still being compiled or imported at its deadline; raise --timeout, or "
        "limit the sizes with --shape";
  }
  // Of AddressSanitizer's long report, the headline.
  if (const size_t headline = output.find("ERROR: AddressSanitizer");
      headline != std::string::npos) {
    output = output.substr(headline, output.find('\n', headline) - headline);
    reply.is_address_sanitizer_report = true;
  }
  const std::string last_lines = Printable(LastLines(output, kLinesQuoted));
  if (last_lines.empty()) return;
  if (reply.end == End::kReturned || reply.end == End::kRefused) {
    progress_.Detail("the kernel printed:\n" + last_lines);
  } else {
    reply.message += fmt::format(", after printing:\n{}", last_lines.substr(0, kCharactersQuoted));
  }
}

WorkerKernel::Reply WorkerKernel::Ask(const Json& request, double seconds, int attachment) {
  SendJson(*channel_, request, attachment);
  Reply reply = AwaitReply(seconds);
  ReadOutput(reply);
  last_end_ = reply.end;
  const bool is_sound = reply.json.is_object() && reply.json.value("is_sound", false);
  if ((reply.end == End::kCrashed && !is_sound) || reply.end == End::kHung) worker_.reset();
  return reply;
}

Json WorkerKernel::Require(const Json& request, double seconds, std::string_view verb,
                           int attachment) {
  StartIfEnded();
  Reply reply = Ask(request, seconds, attachment);
  if (reply.end != End::kReturned)
    throw UsageError(fmt::format("cannot {} {}: {}", verb, file_.ToString(), reply.message));
  return std::move(reply.json);
}

double WorkerKernel::SecondsFor(const ops::Problem& problem) const {
  const double rate = device_->kind() == DeviceKind::kCuda ? kSlowestGpuRate : kSlowestCpuRate;
  return options_.timeout.value_or(kLeastSeconds +
                                   signature_->operation->Work(problem.sizes) / rate);
}

Outcome WorkerKernel::Run(const ops::Problem& problem, const ops::Inputs& inputs,
                          const BufferSetup& buffers) {
  return RunWith(problem, inputs, buffers, Json::object());
}

Outcome WorkerKernel::RunWith(const ops::Problem& problem, const ops::Inputs& inputs,
                              const BufferSetup& buffers, const Json& fields) {
  StartIfEnded();
  Arena arena(*signature_, problem, buffers);
  // The worker copies a timed call's tensors from this image, and back.
  const int64_t image = buffers.meter == Meter::kTime ? arena.bytes() : 0;
  ShareMemory(image + arena.bytes());
  const Tensor memory(*arena_gpu_, memory_.data, {memory_.bytes}, {1}, DType::kU8);
  const Tensor shared = memory.Slice(0, image, arena.bytes());
  const bool is_on_gpu = *arena_gpu_ != LogicalGpu::Host();
  const bool is_staged =
      is_on_gpu && inputs[0].gpu() == LogicalGpu::Host() && arena.bytes() <= kMostBytesStaged;
  const Tensor staged = is_staged ? Tensor(LogicalGpu::Host(), shared.shape(), DType::kU8) : shared;
  const auto copy_if_staged = [&](const Tensor& from, const Tensor& to) {
    if (!is_staged) return;
    arena_gpu_->stream().CopyBytes(to.data(), from.data(), from.bytes());
    arena_gpu_->stream().Synchronize();
  };
  arena.Prepare(staged, inputs, is_on_gpu);
  copy_if_staged(staged, shared);
  const double seconds = SecondsFor(problem);
  Json request = RunRequest(*signature_, problem, arena, buffers);
  request["seconds"] = seconds;
  if (buffers.meter == Meter::kTime)
    request.update(StopwatchFields(arena.bytes(), arena_gpu_->device().kind()));
  request.update(fields);
  CompleteRunRequest(request);
  const Reply reply = Ask(request, seconds);
  if (reply.is_beyond_kernel || Contains(reply.message, kBuiltForAnotherGpu)) {
    throw UsageError(fmt::format("cannot check {} at {}: {}", file_.ToString(),
                                 ops::FormatSizes(*signature_->operation, problem.sizes),
                                 reply.message));
  }
  Outcome outcome{.end = reply.end,
                  .message = reply.message,
                  .is_address_sanitizer_report = reply.is_address_sanitizer_report};
  if (reply.end == End::kReturned) {
    results_seen_ = std::max(results_seen_, reply.json.at("results").get<int>());
    copy_if_staged(shared, staged);
    arena.Collect(inputs[0].gpu(), outcome);
    outcome.has_stray_load = reply.json.value("has_stray_load", false);
    if (const Json stray = reply.json.value("stray_store", Json()); !stray.is_null()) {
      outcome.out_of_bounds.push_back(
          {stray.at("role"), stray.at("first"), stray.at("last"), stray.at("tensor_size")});
    }
    if (reply.json.contains("reading")) outcome.reading = ReadingFromJson(reply.json["reading"]);
    for (const std::string name : reply.json.value("absent", Json::array()))
      outcome.outputs.at(problem.IndexOf(name) - problem.input_count()) = Tensor();
  }
  if (const auto access =
          reply.fault_offset ? arena.ExplainFault(*reply.fault_offset) : std::nullopt)
    outcome.out_of_bounds.push_back(*access);
  return outcome;
}

}  // namespace heddle::harness
