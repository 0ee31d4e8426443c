#include "heddle/check/given_inputs.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/check/mesh_split.h"
#include "heddle/compare/dump.h"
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

// A dim whose size is a formula, such as 32*g, and its length in the file.
struct ComputedDim {
  const ops::SizeSpec* size;
  int64_t length;
  std::string tensor;
};

// Pins the formula's size, unless other dims have done that.
void PinFormula(const ComputedDim& dim, const Path& file, ops::Signature& signature) {
  // A size is seldom over this many times a dim that is computed from it, as h is for h/64.
  constexpr int64_t kLargestDivisor = 1024;
  const ops::Expression& formula = *dim.size->formula;
  ops::Sizes sizes;
  std::vector<std::string> open;
  for (const std::string& name : formula.Names()) {
    const ops::SizeRule& rule = signature.rule(name);
    sizes[name] = rule.pinned.value_or(rule.built_in.value_or(0));
    if (sizes[name] == 0) open.push_back(name);
  }
  if (open.size() > 1)
    throw UsageError(fmt::format("{} does not tell {}; give it with --shape {}=N", file.string(),
                                 open[0], open[0]));
  if (open.empty() && formula.Evaluate(sizes) == dim.length) return;
  if (!open.empty()) {
    ops::SizeRule& rule = signature.rules.at(open[0]);
    for (int64_t size = rule.multiple; size <= kLargestDivisor * dim.length;
         size += rule.multiple) {
      sizes[open[0]] = size;
      if (formula.Evaluate(sizes) != dim.length) continue;
      rule.pinned = size;
      return;
    }
  }
  throw UsageError(fmt::format("{} in {} has a dim of {}, which does not fit {}", dim.tensor,
                               file.string(), dim.length, formula.text()));
}

}  // namespace

std::optional<compare::Precision> PrecisionOfInputs(const Request& request) {
  const compare::Dump dump(request.inputs);
  const std::vector<StoredTensor> tensors = dump.Named();
  const StoredTensor* first =
      FindRole(tensors, ops::MakeSignature(request.signature).base.roles[0].name);
  if (first == nullptr) return std::nullopt;
  return compare::Precision{first->dtype};
}

std::optional<Tensor> AdoptInputs(const Request& request, ops::Signature& signature) {
  const compare::Dump dump(request.inputs);
  const std::vector<StoredTensor> tensors = dump.Named();
  const MeshShape mesh = request.MeshOrOneRank();
  ops::Inputs inputs;
  std::vector<ComputedDim> computed;
  for (size_t i = 0; i < signature.base.roles.size(); ++i) {
    const ops::Role& role = signature.base.roles[i];
    const StoredTensor* stored = FindRole(tensors, role.name);
    if (role.is_output() && (stored == nullptr || request.reference)) break;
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
      if (spec.formula) {
        computed.push_back({&spec, size, role.name});
        continue;
      }
      const std::string name = request.kernel ? signature.Leader(spec.name) : spec.name;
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
  for (const ComputedDim& dim : computed) PinFormula(dim, request.inputs, signature);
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
