#include "heddle/check/save.h"

#include <fmt/format.h>

#include "heddle/check/trial_runner.h"
#include "heddle/core/error.h"
#include "heddle/core/files.h"
#include "heddle/kernels/copy.h"
#include "heddle/tensor/files.h"

namespace heddle::check {

void RequireFreshFolder(const Path& folder) {
  namespace fs = std::filesystem;
  if (!fs::exists(folder)) return;
  if (!fs::is_directory(folder) || !fs::is_empty(folder))
    throw UsageError(
        fmt::format("--save needs a new or empty folder, and {} is not one", folder.string()));
  RequireWritable(folder / "inputs.safetensors");
}

void SaveTrial(const ops::Signature& signature, const Path& folder, harness::Kernel& kernel,
               Device& device, Trial trial) {
  trial.assumed.clear();
  const TrialResult result = TrialRunner(signature, kernel, device).Run(trial);
  const ops::Problem& problem = trial.problem;
  const auto stored = [&](const Tensor& tensor, int role) {
    return Clone(tensor.Permute(signature.layouts[role]), LogicalGpu::Host());
  };
  const int out = problem.output_index();
  std::vector<harness::SavedTensor> saved;
  std::vector<std::pair<std::string, Tensor>> inputs;
  for (int role = 0; role < problem.input_count(); ++role)
    inputs.emplace_back(problem.roles[role].name, stored(result.inputs[role], role));
  std::vector<int64_t> offsets;
  WriteFileAtomically(folder / "inputs.safetensors", ToSafetensors(inputs, &offsets));
  for (int role = 0; role < problem.input_count(); ++role)
    saved.push_back(
        {inputs[role].first, "inputs.safetensors", offsets[role], inputs[role].second.bytes()});

  const auto save_output = [&](const std::string& name, const Tensor& tensor) {
    const std::string file = name + ".safetensors";
    const Tensor on_host = stored(tensor, out);
    std::vector<int64_t> offset;
    WriteFileAtomically(folder / file, ToSafetensors({{"out", on_host}}, &offset));
    return harness::SavedTensor{name, file, offset[0], on_host.bytes()};
  };
  if (!result.aborted) save_output("actual", result.first_piece.actual);
  saved.push_back(save_output("expected", result.first_piece.expected));
  saved.push_back(save_output("tolerance", result.first_piece.tolerance));
  // A reproducer has no room between its rows.
  if (trial.has_view()) return;
  if (const auto reproducer = kernel.WriteReproducer(problem, saved))
    WriteFileAtomically(folder / reproducer->file_name, reproducer->text);
}

}  // namespace heddle::check
