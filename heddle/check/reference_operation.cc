#include "heddle/check/reference_operation.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/check/reference_spec.h"
#include "heddle/kernels/copy.h"

namespace heddle::check {
namespace {

// The function's cost is guessed at this many operations for each combination of indices, as in a
// matmul, but no more than a long sum's for each element.
constexpr double kWorkPerIndex = 20;
constexpr double kMostWorkPerElement = 2000;
std::vector<InputKind> KindsFor(const ops::OperationSpec& spec, bool has_maker) {
  // What a maker gives is meant as it is.
  return has_maker ? std::vector<InputKind>{{"normal"}} : InputKindsOf(spec.roles);
}

ops::OperationSpec WithInputKinds(ops::OperationSpec spec, bool has_maker) {
  spec.input_kinds.clear();
  for (const InputKind& kind : KindsFor(spec, has_maker)) spec.input_kinds.push_back(kind.name);
  return spec;
}

}  // namespace

ReferenceOperation::ReferenceOperation(ops::OperationSpec spec, Origin origin)
    : ops::Operation(WithInputKinds(std::move(spec), origin.has_maker)),
      origin_(std::move(origin)),
      kinds_(KindsFor(this->spec(), origin_.has_maker)),
      function_(*this, origin_.worker, *origin_.device) {}

std::unique_ptr<ops::Operation> ReferenceOperation::Backward(const ops::Problem& forward) const {
  std::optional<ops::OperationSpec> backward = SpecOfBackward(spec(), forward);
  if (!backward || !origin_.worker->abilities().has_autograd) return nullptr;
  return std::make_unique<ReferenceOperation>(std::move(*backward), origin_);
}

void ReferenceOperation::MakeOwnInputs(const ops::Problem& problem, uint64_t seed,
                                       ops::Inputs& inputs) const {
  if (origin_.has_maker ||
      std::ranges::count(problem.roles, ops::Access::kParameter, &ops::Role::access) > 0)
    function_.MakeOwnInputs(problem, seed, inputs);
}

Tensor ReferenceOperation::Evaluate(const ops::Problem& problem, const ops::Inputs& inputs) const {
  return function_.Evaluate(problem, inputs);
}

compare::Estimate ReferenceOperation::Expect(const ops::Problem& problem, const ops::Inputs& inputs,
                                             const compare::Rounding& rounding) const {
  return function_.Expect(problem, inputs, rounding);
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
  double elements = 0;
  for (const ops::Role& role : spec().roles) {
    double own = 1;
    for (const std::string& dim : role.dims) own *= static_cast<double>(sizes.at(dim));
    elements += own;
  }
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
                                              std::move(origin));
}

}  // namespace heddle::check
