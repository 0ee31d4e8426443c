#include "heddle/check/torch_function.h"

#include <fmt/format.h>

#include "heddle/core/text.h"

namespace heddle::check {

std::shared_ptr<harness::PythonKernel> LoadTorchFunction(
    const ops::Operation& operation, const ops::Problem& forward, const std::string& body,
    const ScratchFolder& folder, harness::WorkerOptions worker, Progress& progress) {
  std::vector<std::string> parameters;
  for (int role = 0; role < forward.input_count(); ++role)
    parameters.push_back(forward.roles[role].name);
  for (const ops::SizeSpec& size : operation.spec().sizes) {
    if (size.axis.empty()) parameters.push_back(size.name);
  }
  for (const ops::Setting& setting : operation.spec().settings) parameters.push_back(setting.name);
  const harness::KernelFile file{harness::KernelFile::Kind::kPython, folder / "reference.py",
                                 "reference"};
  WriteFile(
      file.path,
      fmt::format("import torch\nimport torch.nn.functional as F\n\ndef reference({}):\n    {}\n",
                  Join(parameters, ", "), ReplaceAll(body, "\n", "\n    ")));
  worker.pointers.reset();
  return std::make_shared<harness::PythonKernel>(file, worker, progress);
}

}  // namespace heddle::check
