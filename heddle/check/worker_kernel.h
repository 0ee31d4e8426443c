#pragma once

#include <optional>

#include "heddle/check/arena.h"
#include "heddle/core/channel.h"
#include "heddle/core/process.h"
#include "heddle/report/progress.h"

namespace heddle::check {

// A kernel that another process runs among fenced tensors; worker.h gives the protocol. After a
// crash or a hang the next call starts a new worker.
class WorkerKernel : public Kernel {
 public:
  Outcome Run(const Problem& problem, const Inputs& inputs,
              const Surroundings& surroundings) override;

 protected:
  // Starting CUDA can take this long on a busy machine with many GPUs.
  static constexpr double kSetupSeconds = 60;

  struct Reply {
    Outcome::End end;
    std::string text;
    // What ended the call is no fault of the kernel's, as when it is still being compiled.
    bool is_beyond_kernel = false;
  };

  WorkerKernel(const CheckOptions& options, Progress& progress)
      : options_(options), progress_(progress) {}

  // Before the first Run. The arena lies on `device`.
  void Bind(const Call& call, Device& device);

  // Sets `channel_` and `worker_`, and readies the worker.
  virtual void Start() = 0;
  virtual std::vector<std::string> CallRequest(const Problem& problem, const Arena& arena,
                                               const Surroundings& surroundings) const = 0;
  // Allows for a kernel a hundred times slower than a plain loop.
  virtual double SecondsFor(const Problem& problem) const;
  // Removes what the worker itself printed. Returns whether that shows a compiler at work.
  virtual bool TakeOwnOutput(std::string& /*output*/) const { return false; }

  // What the worker says of a call that has returned. The result is a remark for the report.
  virtual std::string ReadRemark(std::string text) { return text; }

  Reply Ask(const std::vector<std::string>& request, double seconds, int attachment = -1);
  // For requests that run no kernel. Throws UsageError.
  std::string Require(const std::vector<std::string>& request, double seconds = kSetupSeconds,
                      int attachment = -1);

  const CheckOptions& options_;
  Progress& progress_;
  const Call* call_ = nullptr;
  bool is_on_gpu_ = false;
  std::optional<LogicalGpu> stage_;  // Where the arena lies.
  SharedMemory memory_;
  // Declared after the memory, so that the worker ends before that is freed.
  std::optional<Channel> channel_;
  std::unique_ptr<Child> worker_;
  std::optional<std::string> transcript_;  // If set, it collects what the worker prints.

 private:
  void ShareMemory(int64_t bytes);

  bool worker_has_memory_ = false;
  std::optional<int64_t> fault_offset_;
};

}  // namespace heddle::check
