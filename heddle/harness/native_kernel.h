#pragma once

#include <mutex>

#include "heddle/harness/compile.h"
#include "heddle/harness/worker_kernel.h"

namespace heddle::harness {

// A C, C++ or CUDA function, in a worker that is the heddle program. Bind compiles it.
class NativeKernel final : public WorkerKernel {
 public:
  NativeKernel(const KernelFile& file, WorkerOptions options, Progress& progress);

  DeviceKind ChooseDevice() const override;
  std::string CompleteSignature(ops::SignatureOptions& options) const override;
  std::string CompileOnly(const ops::Signature& signature) override;
  void CompileAhead(const std::string& symbol, Device& device) const override;
  void Bind(const ops::Signature& signature, Device& device) override;

  std::optional<std::string> Sanitize(SanitizerTool tool, const ops::Problem& problem,
                                      const ops::Inputs& inputs) override;
  std::optional<Reproducer> WriteReproducer(const ops::Problem& problem,
                                            const std::vector<SavedTensor>& saved) const override;
  std::vector<Path> sources() const override { return built_.sources; }

  // Later runs go to another function. Throws UsageError if it does not load. With an empty
  // `library`, a worker can be started ahead of need.
  void Switch(Path library, std::string symbol);

 private:
  void Start() override;
  void CompleteRunRequest(nlohmann::ordered_json& request) const override;
  double SecondsFor(const ops::Problem& problem) const override;
  void Load();
  // Runs it once and ends the worker, whose output goes to the transcript. Returns whether the
  // kernel has returned.
  bool RunToEnd(const ops::Problem& problem, const ops::Inputs& inputs);

  BuiltKernel built_;
  std::string symbol_;
  std::vector<std::string> wrapper_;  // A command that the worker runs under.
  std::mutex progress_mutex_;
};

}  // namespace heddle::harness
