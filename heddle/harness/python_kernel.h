#pragma once

#include "heddle/harness/worker_kernel.h"
#include "heddle/pyhost/host.h"

namespace heddle::harness {

struct ResultForm {
  Shape shape;
  bool is_float = true;
  std::string name;  // Of a parameter.
};

struct Measurement {
  std::vector<ResultForm> results;
  std::vector<ResultForm> parameters;  // Of a module.
};

// A Python function, in a child of a fork server, or else in the process behind the file's socket.
class PythonKernel final : public WorkerKernel {
 public:
  // Loads it. Throws UsageError.
  PythonKernel(KernelFile file, WorkerOptions options, Progress& progress);
  // The worker goes before the server that it comes from.
  ~PythonKernel() override { worker_.reset(); }

  DeviceKind ChooseDevice() const override;
  std::string CompleteSignature(ops::SignatureOptions& options) const override;

  // What it returns for tensors of such shapes, which need no Bind. Throws UsageError.
  Measurement Measure(const ops::Problem& problem, DeviceKind device);

  // A run that does not call the function. It only replaces the inputs that --make-inputs gives and
  // a module's parameters, so the signature must have those as outputs.
  Outcome MakeInputs(const ops::Problem& problem, const ops::Inputs& drawn, uint64_t seed);

 private:
  void Start() override;
  void CompleteRunRequest(nlohmann::ordered_json& request) const override;
  double SecondsFor(const ops::Problem& problem) const override;
  bool TakeOwnOutput(std::string& output) const override;

  std::optional<uint64_t> seed_of_inputs_;  // While MakeInputs runs.
  std::optional<pyhost::Host> host_;
  std::optional<Channel> lane_;
};

}  // namespace heddle::harness
