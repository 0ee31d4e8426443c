#include "heddle/check/given_inputs.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/check/mesh_split.h"
#include "heddle/core/error.h"
#include "heddle/core/text.h"
#include "heddle/tensor/files.h"

namespace heddle::check {
namespace {

const StoredTensor* FindRole(const std::vector<StoredTensor>& tensors, const std::string& role) {
  const auto found = std::find_if(tensors.begin(), tensors.end(),
                                  [&](const StoredTensor& tensor) { return tensor.name == role; });
  return found == tensors.end() ? nullptr : &*found;
}

}  // namespace

std::optional<compare::Precision> PrecisionOfInputs(const Request& request) {
  const std::vector<StoredTensor> tensors = ReadTensors(request.inputs);
  const StoredTensor* first =
      FindRole(tensors, ops::MakeSignature(request.signature).base.roles[0].name);
  if (first == nullptr) return std::nullopt;
  return compare::Precision{first->dtype};
}

std::optional<Tensor> AdoptInputs(const Request& request, ops::Signature& signature) {
  const std::vector<StoredTensor> tensors = ReadTensors(request.inputs);
  const MeshShape mesh = request.MeshOrOneRank();
  ops::Inputs inputs;
  for (size_t i = 0; i < signature.base.roles.size(); ++i) {
    const ops::Role& role = signature.base.roles[i];
    const StoredTensor* stored = FindRole(tensors, role.name);
    if (stored == nullptr && &role == &signature.base.output()) break;
    if (stored == nullptr || stored->shape.size() != role.dims.size() ||
        NumElements(stored->shape) == 0) {
      throw UsageError(fmt::format("{} must hold a tensor named {}, with the dims {}",
                                   request.inputs.string(), role.name, Join(role.dims, ", ")));
    }
    std::vector<int> position(role.dims.size());
    for (int dim = 0; dim < std::ssize(position); ++dim) position[signature.layouts[i][dim]] = dim;
    inputs.push_back(stored->Load().Permute(position));
    for (int dim = 0; dim < std::ssize(position); ++dim) {
      const int64_t size = inputs.back().size(dim);
      const ops::SizeSpec& spec = *signature.operation->FindSize(role.dims[dim]);
      const std::string name = signature.Follows(spec) && request.kernel ? spec.same_as : spec.name;
      ops::SizeRule& rule = signature.rules.at(name);
      const int64_t stated =
          rule.built_in ? *rule.built_in * MeshSplit::PartsOf(*signature.operation, name, mesh)
                        : rule.pinned.value_or(size);
      if (stated != size)
        throw UsageError(fmt::format("{} in {} has {}={}, but that is {} elsewhere", role.name,
                                     request.inputs.string(), spec.name, size, stated));
      rule.pinned = size;
      if (!request.kernel) rule.passed = true;
    }
  }
  std::optional<Tensor> recorded;
  if (std::ssize(inputs) > signature.base.input_count()) recorded = inputs.back();
  for (const StoredTensor& tensor : tensors) {
    if (recorded || request.kernel || signature.base.IndexOf(tensor.name) >= 0) continue;
    throw UsageError(fmt::format(
        "{} holds '{}', which is no input of {}, and no tensor named out. If it is the result to "
        "judge, name it out; to check a kernel on these inputs, name the kernel.",
        request.inputs.string(), OneLine(tensor.name), signature.operation->spec().name));
  }
  inputs.resize(signature.base.input_count());
  signature.given = std::make_shared<const ops::Inputs>(std::move(inputs));
  return recorded;
}

}  // namespace heddle::check
