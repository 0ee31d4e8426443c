#pragma once

#include "heddle/check/worker_kernel.h"
#include "heddle/pyhost/host.h"

namespace heddle::check {

// Whether it reads file.py or file.py:function.
bool IsPythonFunction(const Path& kernel);
// Without any function's name.
Path FileOf(const std::string& function);

// A Python function, in a child of a fork server, or else in the process that `caller` leads to.
// python/heddle/_check/worker.py is the other side.
class PythonKernel final : public WorkerKernel {
 public:
  // Loads it. `caller` is a socket, or -1. Throws UsageError.
  PythonKernel(const CheckOptions& options, std::string function, int caller, Progress& progress);
  // The worker goes before the server that it comes from.
  ~PythonKernel() override { worker_.reset(); }

  using WorkerKernel::Bind;

  // The GPU if its tensors can lie there.
  DeviceKind preferred_device() const;
  // Whether a parameter of its own stands for a size or a setting, such as "causal".
  bool Takes(std::string_view name) const;
  int required_arguments() const { return required_arguments_; }

  // The most arrays that a call has returned.
  int results_seen() const { return results_seen_; }

  // What it returns for tensors of such shapes, which need no Bind. Throws UsageError.
  std::vector<Shape> ShapesOfResults(const Problem& problem, DeviceKind device);

 private:
  void Start() override;
  std::vector<std::string> CallRequest(const Problem& problem, const Arena& arena,
                                       const Surroundings& surroundings) const override;
  double SecondsFor(const Problem& problem) const override;
  bool TakeOwnOutput(std::string& output) const override;
  std::string ReadRemark(std::string text) override;

  std::string function_;
  int caller_;
  std::optional<pyhost::Host> host_;
  std::optional<Channel> lane_;
  std::vector<std::string> facts_;
  int required_arguments_ = 0;
  int results_seen_ = 0;
};

}  // namespace heddle::check
