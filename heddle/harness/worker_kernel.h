#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <utility>

#include "heddle/core/channel.h"
#include "heddle/core/process.h"
#include "heddle/harness/kernel.h"
#include "heddle/harness/options.h"
#include "heddle/report/progress.h"

namespace heddle::harness {

// A user's kernel, which another process runs among fenced tensors; protocol.h says how. After a
// crash or a hang the next run starts a new worker.
//
// It is set up in three steps: ChooseDevice, CompleteSignature and Bind. Each throws UsageError.
class WorkerKernel : public Kernel {
 public:
  virtual DeviceKind ChooseDevice() const = 0;

  // Fills in what the user has left out and the kernel's own code tells. If that is a guess which
  // only a pass can bear out, it returns what to ask of the user after a failure.
  virtual std::string CompleteSignature(ops::SignatureOptions& options) const = 0;

  // In place of Bind where there is no GPU: throws if it does not compile for one, and otherwise
  // returns the name of the target. That is empty if there is nothing to compile.
  virtual std::string CompileOnly(const ops::Signature& /*signature*/) { return {}; }

  // Does what it can of Bind's work from the function's name alone, on any thread. It leaves
  // errors for Bind to report.
  virtual void CompileAhead(const std::string& /*symbol*/, Device& /*device*/) const {}

  // Readies it to run. `signature` must outlive it.
  virtual void Bind(const ops::Signature& signature, Device& device);

  Outcome Run(const ops::Problem& problem, const ops::Inputs& inputs,
              const BufferSetup& buffers) override;
  int results_seen() const override { return results_seen_; }

  void Rebind(const ops::Signature& signature) override { signature_ = &signature; }
  void set_timeout(double seconds) { options_.timeout = seconds; }
  // A run that crashes, raises or hangs ends the worker. The next run starts another, if need be.
  void StartIfEnded();
  // What the worker prints between the two calls.
  void StartTranscript() { transcript_.emplace(); }
  std::string TakeTranscript() { return std::exchange(transcript_, {}).value_or(""); }
  // Whether a worker lives.
  bool has_worker() const { return worker_ != nullptr; }
  bool has_crashed() const { return last_end_ == Outcome::End::kCrashed; }

 protected:
  // Starting CUDA can take this long on a busy machine with many GPUs.
  static constexpr double kSetupSeconds = 60;

  WorkerKernel(KernelFile file, WorkerOptions options, Progress& progress)
      : file_(std::move(file)), options_(std::move(options)), progress_(progress) {}

  // Sets `channel_` and `worker_`, and loads the kernel.
  virtual void Start() = 0;
  // Adds the fields that depend on how the worker was started.
  virtual void CompleteRunRequest(nlohmann::ordered_json& request) const = 0;
  virtual double SecondsFor(const ops::Problem& problem) const;
  // Removes what the worker itself printed. Returns whether that shows a compiler at work.
  virtual bool TakeOwnOutput(std::string& /*output*/) const { return false; }

  // Run, with further fields in the request.
  Outcome RunWith(const ops::Problem& problem, const ops::Inputs& inputs,
                  const BufferSetup& buffers, const nlohmann::ordered_json& fields);

  // The reply to a request that must succeed. Otherwise it throws "cannot VERB the kernel: ...".
  nlohmann::ordered_json Require(const nlohmann::ordered_json& request,
                                 double seconds = kSetupSeconds, std::string_view verb = "run",
                                 int attachment = -1);

  KernelFile file_;
  WorkerOptions options_;
  Progress& progress_;
  const ops::Signature* signature_ = nullptr;
  Device* device_ = nullptr;
  std::optional<LogicalGpu> arena_gpu_;
  SharedMemory memory_;
  // Declared after the memory, so that the worker ends before that is freed.
  std::optional<Channel> channel_;
  std::unique_ptr<Child> worker_;
  std::optional<std::string> transcript_;  // If set, it collects what the worker prints.

 private:
  struct Reply;

  Reply Ask(const nlohmann::ordered_json& request, double seconds, int attachment = -1);
  Reply AwaitReply(double seconds);
  void ReadOutput(Reply& reply);
  void ShareMemory(int64_t bytes);

  bool worker_has_memory_ = false;
  int results_seen_ = 0;
  Outcome::End last_end_ = Outcome::End::kReturned;
};

}  // namespace heddle::harness
