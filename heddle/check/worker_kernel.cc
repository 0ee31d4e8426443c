#include "heddle/check/worker_kernel.h"

#include <fmt/format.h>

#include <csignal>

#include "heddle/check/worker.h"
#include "heddle/core/error.h"
#include "heddle/core/machine.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"

namespace heddle::check {

using End = Outcome::End;

void WorkerKernel::Bind(const Call& call, Device& device) {
  call_ = &call;
  is_on_gpu_ = device.kind() == DeviceKind::kCuda;
  stage_ = options_.pointers.value_or(device.kind()) == DeviceKind::kCpu ? LogicalGpu::Host()
                                                                         : LogicalGpu(device);
}

void WorkerKernel::ShareMemory(int64_t bytes) {
  if (bytes > memory_.bytes) {
    // The old block stays until the worker has let go of it.
    const SharedMemory old =
        std::exchange(memory_, stage_->device().NewSharedMemory(RoundUp(bytes, 32 << 20)));
    worker_has_memory_ = false;
    ShareMemory(bytes);
  } else if (!std::exchange(worker_has_memory_, true)) {
    Require({"map", std::string(Name(stage_->device().kind())), std::to_string(memory_.bytes),
             memory_.token},
            kSetupSeconds, memory_.descriptor);
  }
}

WorkerKernel::Reply WorkerKernel::Ask(const std::vector<std::string>& request, double seconds,
                                      int attachment) {
  channel_->Send(request, attachment);
  const double allowed = seconds;
  Child::Wake wake{};
  std::optional<Channel::Message> message;
  bool answered = false;
  while (true) {
    wake = worker_->Await(Deadline::After(seconds), channel_->descriptor());
    message = wake == Child::Wake::kReadable ? channel_->Receive() : std::nullopt;
    answered = message && message->fields.size() == 2;
    if (!answered || message->fields[0] != "wait") break;
    seconds = ParseNumber(message->fields[1], "the worker's deadline");
  }
  Reply reply{End::kCrashed, answered ? message->fields[1] : ""};
  if (answered && message->fields[0] == "ok") reply.end = End::kReturned;
  if (answered && message->fields[0] == "refused") reply.end = End::kRefused;
  reply.is_beyond_kernel = answered && message->fields[0] == "unable";
  if (wake == Child::Wake::kDeadline) {
    reply = {End::kHung, fmt::format("it had not returned after {:.3g} s (see --timeout)",
                                     std::max(seconds, allowed))};
  } else if (!answered) {
    const ExitStatus status = worker_->Finish(Deadline::After(2));
    reply.text = "its process " + status.Describe();
    reply.is_beyond_kernel = status.signal == SIGILL;
    if (reply.is_beyond_kernel)
      reply.text += fmt::format(
          ". It uses an instruction that this CPU, {}, lacks; check it on "
          "another, or build it for this one",
          ProcessorName());
  }

  std::string output = worker_->output().Take();
  if (transcript_) *transcript_ += output;
  fault_offset_.reset();
  if (const size_t mark = output.rfind(kFaultMark); mark != std::string::npos) {
    fault_offset_ = std::strtoll(output.c_str() + mark + kFaultMark.size(), nullptr, 10);
    output.resize(mark);
  }
  if (TakeOwnOutput(output) && reply.end == End::kHung) {
    reply.is_beyond_kernel = true;
    reply.text =
        "it was still being compiled or imported at its deadline; raise --timeout, or "
        "limit the sizes with --shape";
  }
  // Of AddressSanitizer's long report, the headline.
  if (const size_t headline = output.find("ERROR: AddressSanitizer"); headline != std::string::npos)
    output = output.substr(headline, output.find('\n', headline) - headline);
  const std::string last_words = Printable(LastLines(output, 8));
  const bool survives = reply.end == End::kReturned || reply.end == End::kRefused;
  if (!survives) worker_.reset();
  if (last_words.empty()) return reply;
  if (survives) {
    progress_.Detail("the kernel printed:\n" + last_words);
  } else {
    reply.text += fmt::format(", after printing:\n{}", last_words.substr(0, 2000));
  }
  return reply;
}

std::string WorkerKernel::Require(const std::vector<std::string>& request, double seconds,
                                  int attachment) {
  Reply reply = Ask(request, seconds, attachment);
  if (reply.end != End::kReturned)
    throw UsageError(fmt::format("cannot run {}: {}", options_.kernel.string(), reply.text));
  return std::move(reply.text);
}

double WorkerKernel::SecondsFor(const Problem& problem) const {
  return options_.timeout.value_or(4 + call_->operation->Work(problem.sizes) /
                                           (is_on_gpu_ ? 1e9 : 2e7));
}

Outcome WorkerKernel::Run(const Problem& problem, const Inputs& inputs,
                          const Surroundings& surroundings) {
  if (!worker_) {
    worker_has_memory_ = false;
    Start();
  }
  Arena arena(*call_, problem, surroundings);
  ShareMemory(arena.bytes());
  arena.Prepare(Tensor(*stage_, memory_.data, {arena.bytes()}, {1}, DType::kU8), inputs);
  const Reply reply = Ask(CallRequest(problem, arena, surroundings), SecondsFor(problem));
  if (reply.is_beyond_kernel || Contains(reply.text, "no kernel image is available")) {
    throw UsageError(fmt::format("cannot check {} at {}: {}", options_.kernel.string(),
                                 FormatSizes(*call_->operation, problem.sizes), reply.text));
  }
  Outcome outcome{.end = reply.end,
                  .message = reply.end == End::kReturned ? ReadRemark(reply.text) : reply.text};
  if (reply.end == End::kReturned) arena.Collect(inputs[0].gpu(), outcome);
  if (const auto trespass = fault_offset_ ? arena.ExplainFault(*fault_offset_) : std::nullopt)
    outcome.trespasses.push_back(*trespass);
  return outcome;
}

}  // namespace heddle::check
