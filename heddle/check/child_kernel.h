#pragma once

#include <memory>

#include "heddle/check/kernel.h"
#include "heddle/core/channel.h"
#include "heddle/core/process.h"
#include "heddle/report/progress.h"

namespace heddle::check {

// A function of a shared library, run in a worker process among fenced tensors. After a crash or a
// hang the next call starts a new worker.
class ChildKernel final : public Kernel {
 public:
  // Throws UsageError if the library does not load or lacks the symbol.
  ChildKernel(const Call& call, const CheckOptions& options, Path library, Device& device,
              Progress& progress);

  Outcome Run(const Problem& problem, const Inputs& inputs,
              const Surroundings& surroundings) override;
  bool runs_in_parallel() const override;
  std::optional<std::string> Sanitize(const std::string& tool, const Problem& problem,
                                      const Inputs& inputs) override;

  // Later calls go to another function. Throws as the constructor does.
  void Switch(Path library, std::string symbol);

 private:
  struct Reply {
    Outcome::End end;
    std::string text;
  };

  void Start();
  void ShareMemory(int64_t bytes);
  Reply Ask(const std::vector<std::string>& request, double seconds, int attachment = -1);
  // For requests that run no kernel.
  void Require(const std::vector<std::string>& request, int attachment = -1);
  double SecondsFor(const Problem& problem) const;

  const Call& call_;
  const CheckOptions& options_;
  Path library_;
  std::string symbol_;
  std::vector<std::string> wrapper_;  // A command that the worker runs under.
  std::string transcript_;            // What it has printed then.
  Device& device_;
  Progress& progress_;
  LogicalGpu stage_;  // Where the arena lies.
  SharedMemory memory_;
  // Declared after the memory, so that the worker ends before that is freed.
  std::optional<Channel> channel_;
  std::optional<Process> worker_;
  bool worker_has_memory_ = false;
  std::optional<int64_t> fault_offset_;
};

}  // namespace heddle::check
