#pragma once

#include "heddle/harness/worker_kernel.h"
#include "heddle/pyhost/host.h"

namespace heddle::harness {

struct TensorForm {
  Shape shape;
  DType dtype = DType::kF32;
  std::string name;  // Of an input or a parameter.
};

struct Measurement {
  std::vector<TensorForm> results;
  std::vector<TensorForm> parameters;  // Of a module.
  // Only a problem of KernelBench has these.
  std::vector<TensorForm> inputs;
  double operations = 0;
  std::string why_invalid;
};

// For the inputs that only the worker can make.
struct InputRecipe {
  uint64_t seed = 0;
  std::string kind;
  bool new_weights = true;  // Otherwise a module has those that it is built with.
};

// A fork server that has begun to import what `file` needs. On the CPU, Triton is interpreted.
std::shared_ptr<pyhost::Host> StartHostFor(const KernelFile& file, const WorkerOptions& options);

// A Python function, in a child of a fork server, or else in the process behind the file's socket.
class PythonKernel final : public WorkerKernel {
 public:
  // Loads it. Throws UsageError. Kernels may share a `host` whose imports have been awaited.
  PythonKernel(KernelFile file, WorkerOptions options, Progress& progress,
               std::shared_ptr<pyhost::Host> host = nullptr);
  // The worker goes before the server that it comes from.
  ~PythonKernel() override { worker_.reset(); }

  DeviceKind ChooseDevice() const override;
  std::string CompleteSignature(ops::SignatureOptions& options) const override;

  // What it returns for tensors of such shapes, which need no Bind. Throws UsageError.
  Measurement Measure(const ops::Problem& problem, DeviceKind device);

  // A run that does not call the function. It only replaces the inputs that --make-inputs or a
  // problem gives and a module's parameters, so the signature must have those as outputs.
  Outcome MakeInputs(const ops::Problem& problem, const ops::Inputs& drawn,
                     const InputRecipe& recipe);

  // The sizes of the file's problem that can be swept, in its order and with its values.
  std::vector<std::pair<std::string, int64_t>> SizesOfProblem();

  // Later runs go to these texts, as for KernelFile::edited. They throw if those do not load.
  void Switch(std::map<Path, std::string> edited);

  // From now on Triton's interpreter keeps each access within the kernel's tensors, so that one
  // worker can run many faulty kernels.
  void Watch() { is_watched_ = true; }

  // The lines that one run executes, and the values that it gives to names. _check/tracing.py has
  // the format. It is empty if the run ends the worker.
  nlohmann::ordered_json Trace(const ops::Problem& problem, const ops::Inputs& inputs,
                               const BufferSetup& buffers);

 private:
  void Start() override;
  void CompleteRunRequest(nlohmann::ordered_json& request) const override;
  double SecondsFor(const ops::Problem& problem) const override;
  bool TakeOwnOutput(std::string& output) const override;

  std::set<std::string> required_;  // The parameters that have no default.
  std::set<std::string> notices_;   // Those given; the file is loaded again after each crash.
  bool is_watched_ = false;
  std::shared_ptr<pyhost::Host> host_;
  std::optional<Channel> lane_;
};

}  // namespace heddle::harness
