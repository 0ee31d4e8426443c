#pragma once

#include "heddle/check/worker_kernel.h"

namespace heddle::check {

// A function of a shared library, in a worker that is the heddle program.
class ChildKernel final : public WorkerKernel {
 public:
  // Throws UsageError if the library does not load or lacks the symbol.
  ChildKernel(const Call& call, const CheckOptions& options, Path library, Device& device,
              Progress& progress);

  bool runs_in_parallel() const override;
  std::optional<std::string> Sanitize(const std::string& tool, const Problem& problem,
                                      const Inputs& inputs) override;

  // Later calls go to another function. Throws as the constructor does.
  void Switch(Path library, std::string symbol);

 private:
  void Start() override;
  std::vector<std::string> CallRequest(const Problem& problem, const Arena& arena,
                                       const Surroundings& surroundings) const override;
  double SecondsFor(const Problem& problem) const override;
  void Load();

  Path library_;
  std::string symbol_;
  std::vector<std::string> wrapper_;  // A command that the worker runs under.
};

}  // namespace heddle::check
