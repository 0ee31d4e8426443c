#include "heddle/check/reference_operation.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/check/reference_spec.h"
#include "heddle/check/splittable.h"
#include "heddle/kernels/copy.h"

namespace heddle::check {
namespace {

// The function's cost is guessed at this many operations for each combination of indices, as in a
// matmul, but no more than a long sum's for each element.
constexpr double kWorkPerIndex = 20;
constexpr double kMostWorkPerElement = 2000;

ops::OperationSpec WithInputKinds(ops::OperationSpec spec, const std::vector<InputKind>& kinds) {
  spec.input_kinds.clear();
  for (const InputKind& kind : kinds) spec.input_kinds.push_back(kind.name);
  return spec;
}

}  // namespace

ReferenceOperation::ReferenceOperation(const ops::OperationSpec& spec, const Origin& origin)
    : ReferenceOperation(
          spec, origin,
          InputKindsOf(spec.roles, origin.has_maker, origin.worker->abilities().has_autograd)) {}

ReferenceOperation::ReferenceOperation(ops::OperationSpec spec, Origin origin,
                                       std::vector<InputKind> kinds)
    : ops::Operation(WithInputKinds(std::move(spec), kinds)),
      origin_(std::move(origin)),
      kinds_(std::move(kinds)),
      function_(*this, origin_.worker, *origin_.device) {}

std::unique_ptr<ReferenceOperation> ReferenceOperation::ForMesh(const ops::Problem& problem,
                                                                const ops::Inputs& inputs) const {
  const std::vector<std::string> sizes = SplittableSizes(*this, problem, inputs);
  if (sizes.empty()) {
    throw UsageError(
        "--mesh has no size to split: along none of them is the reference's result that of the "
        "pieces, joined or added up. A mean over all rows is not, but their sum is.");
  }
  ops::OperationSpec split = spec();
  split.data_size = sizes.front();
  if (sizes.size() > 1) split.model_size = sizes.back();
  return std::make_unique<ReferenceOperation>(split, origin_);
}

std::unique_ptr<ReferenceOperation> ReferenceOperation::Backward(
    const ops::Problem& forward) const {
  std::optional<ops::OperationSpec> backward = SpecOfBackward(spec(), forward);
  if (!backward || !origin_.worker->abilities().has_autograd) return nullptr;
  return std::make_unique<ReferenceOperation>(*backward, origin_);
}

void ReferenceOperation::MakeOwnInputs(const ops::Problem& problem, std::string_view kind,
                                       uint64_t seed, ops::Inputs& inputs) const {
  if (origin_.has_maker || kind == kUnreadKind ||
      std::ranges::count(problem.roles, ops::Access::kParameter, &ops::Role::access) > 0)
    function_.MakeOwnInputs(problem, {seed, std::string(kind), origin_.new_weights}, inputs);
}

Tensor ReferenceOperation::Evaluate(const ops::Problem& problem, const ops::Inputs& inputs) const {
  return function_.Evaluate(problem, inputs);
}

compare::Estimate ReferenceOperation::Expect(const ops::Problem& problem, const ops::Inputs& inputs,
                                             const compare::Rounding& rounding) const {
  return function_.Expect(problem, inputs, rounding);
}

std::optional<compare::Estimate> ReferenceOperation::ExpectClosely(
    const ops::Problem& problem, const ops::Inputs& inputs,
    const compare::Rounding& rounding) const {
  return function_.Expect(problem, inputs, rounding, /*closely=*/true);
}

std::string ReferenceOperation::WhyInvalid(const ops::Sizes& sizes) const {
  for (const ops::SizeSpec& size : spec().sizes) {
    if (!size.formula) continue;
    if (sizes.at(size.name) < 1) return fmt::format("{} must be at least 1", size.name);
    for (const auto& [dividend, divisor] : size.formula->Divisions()) {
      if (dividend.is_name() && dividend.Evaluate(sizes) % divisor.Evaluate(sizes) != 0)
        return fmt::format("{} must be a multiple of {}", dividend.text(), divisor.text());
    }
  }
  for (const ops::Role& role : spec().roles) {
    if (!role.range) continue;
    const int64_t lowest = role.range->lowest.Evaluate(sizes);
    const int64_t highest = role.range->highest.Evaluate(sizes);
    if (lowest > highest) return fmt::format("the range of {} is empty", role.name);
    const DType dtype = *role.own_dtype;
    const std::vector<double> ends{static_cast<double>(lowest), static_cast<double>(highest)};
    if (ToValues(Cast(FromValues(LogicalGpu::Host(), {2}, DType::kF64, ends), dtype)) != ends)
      return fmt::format("{} cannot hold the range of {}", Name(dtype), role.name);
  }
  return {};
}

void ReferenceOperation::RoundToValid(ops::Sizes& sizes) const { RoundDividends(spec(), sizes); }

bool ReferenceOperation::IsGuessed(std::string_view kind) const {
  const auto found = std::ranges::find(kinds_, kind, &InputKind::name);
  return found != kinds_.end() && found->is_guessed;
}

bool ReferenceOperation::NeedsManyBits(std::string_view kind) const {
  const auto found = std::ranges::find(kinds_, kind, &InputKind::name);
  return found != kinds_.end() && found->needs_many_bits();
}

double ReferenceOperation::DefaultSetting(std::string_view name,
                                          const ops::Sizes& /*sizes*/) const {
  return origin_.settings.find(name)->second;
}

double ReferenceOperation::Work(const ops::Sizes& sizes) const {
  double product = kWorkPerIndex;
  for (const ops::SizeSpec& size : spec().sizes) {
    if (!size.formula || size.formula->Names().empty())
      product *= static_cast<double>(sizes.at(size.name));
  }
  const double elements = ops::CountElements(spec().roles, sizes);
  return std::clamp(product, elements, std::max(elements, kMostWorkPerElement * elements));
}

void ReferenceOperation::ShapeInputs(const ops::Problem& problem, std::string_view kind,
                                     ops::Inputs& draws) const {
  const auto found = std::ranges::find(kinds_, kind, &InputKind::name);
  if (found != kinds_.end()) ApplyInputKind(*found, problem, draws);
}

std::unique_ptr<ReferenceOperation> LoadReference(const Reference& reference,
                                                  const std::vector<ops::Term>& shape,
                                                  harness::WorkerOptions worker, Device& device,
                                                  Progress& progress) {
  worker.pointers.reset();
  worker.confinement = nullptr;
  const auto function = std::make_shared<harness::PythonKernel>(reference.file, worker, progress);
  ReferenceOperation::Origin origin{
      .worker = function, .device = &device, .has_maker = !reference.file.maker_path.empty()};
  for (const ops::Term& term : reference.arguments) {
    if (term.value) origin.settings[term.name] = *term.value;
  }
  const DeviceKind kind = function->abilities().can_use_gpu ? device.kind() : DeviceKind::kCpu;
  return std::make_unique<ReferenceOperation>(SpecOfReference(reference, shape, *function, kind),
                                              origin);
}

}  // namespace heddle::check
