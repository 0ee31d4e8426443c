#include "heddle/check/problem_operation.h"

#include <fmt/format.h>

#include <algorithm>

#include "heddle/check/problem_shapes.h"
#include "heddle/check/sweep.h"
#include "heddle/check/users_spec.h"

namespace heddle::check {
namespace {

using harness::Measurement;
using harness::TensorForm;
using ops::Access;

// A trial runs the model six times, and copies each element many times more.
constexpr double kRunsPerTrial = 6;
constexpr double kWorkPerElementOnCpu = 300;
constexpr double kWorkPerElementOnGpu = 2e4;

std::vector<TensorForm> FormsOf(const Measurement& measured) {
  std::vector<TensorForm> forms = measured.inputs;
  forms.insert(forms.end(), measured.parameters.begin(), measured.parameters.end());
  forms.insert(forms.end(), measured.results.begin(), measured.results.end());
  return forms;
}

double ElementsOf(const Measurement& measured) {
  double elements = 0;
  for (const TensorForm& form : FormsOf(measured))
    elements += static_cast<double>(NumElements(form.shape));
  return elements;
}

double WorkOf(const Measurement& measured, const Device& device) {
  return kRunsPerTrial * measured.operations +
         ElementsOf(measured) *
             (device.kind() == DeviceKind::kCpu ? kWorkPerElementOnCpu : kWorkPerElementOnGpu);
}

class ProblemOperation final : public ReferenceOperation {
 public:
  ProblemOperation(ops::OperationSpec spec, const Origin& origin, ProblemShapes shapes)
      // The problem's own inputs are most often uniform in [0, 1), where ReLU does nothing.
      : ReferenceOperation(std::move(spec), origin,
                           {{"normal"},
                            {.name = "signed", .is_guessed = true},
                            {.name = "large", .is_guessed = true}}),
        device_(*origin.device),
        shapes_(std::move(shapes)) {}

  void MeasureSizes(ops::Sizes& sizes) const override {
    const std::vector<TensorForm> forms = FormsOf(shapes_.At(sizes));
    for (size_t role = 0; role < spec().roles.size(); ++role) {
      const std::vector<std::string>& dims = spec().roles[role].dims;
      const bool fits = role < forms.size() && forms[role].shape.size() == dims.size();
      for (size_t dim = 0; dim < dims.size(); ++dim) {
        if (FindSize(dims[dim])->formula)
          sizes[dims[dim]] = fits ? std::max<int64_t>(forms[role].shape[dim], 1) : 1;
      }
    }
  }

  std::string WhyInvalid(const ops::Sizes& sizes) const override {
    const Measurement& measured = shapes_.At(sizes);
    if (!measured.why_invalid.empty())
      return "the problem's model does not run: " + measured.why_invalid;
    const bool fits = std::ranges::equal(FormsOf(measured), spec().roles,
                                         [&](const TensorForm& form, const ops::Role& role) {
                                           return form.shape == role.ShapeAt(sizes);
                                         });
    return fits ? "" : "the problem's tensors have other dims at these sizes than at its own";
  }

  void RoundToValid(ops::Sizes& sizes) const override {
    for (const auto& [name, size] : shapes_.Near(sizes)) sizes[name] = size;
  }

  double Work(const ops::Sizes& sizes) const override { return WorkOf(shapes_.At(sizes), device_); }

 private:
  const Device& device_;
  mutable ProblemShapes shapes_;
};

// The swept size that a dim of tensor `index` follows, if any. The two must agree at the problem's
// own sizes, with each size lowered in turn, and with all lowered.
std::optional<std::string> SizeOfDim(ProblemShapes& shapes, size_t index, size_t dim) {
  std::vector<ops::Sizes> probes{shapes.own()};
  ops::Sizes all_lower;
  for (const auto& [name, own] : shapes.own()) {
    ops::Sizes one_lower = shapes.own();
    one_lower[name] = own / 2 | 1;
    probes.push_back(shapes.Near(one_lower));
    all_lower[name] = own / 4 + 1;
  }
  probes.push_back(shapes.Near(all_lower));
  for (const std::string& name : shapes.names()) {
    const auto agrees = [&](const ops::Sizes& sizes) {
      const std::vector<TensorForm> forms = FormsOf(shapes.At(sizes));
      return index < forms.size() && dim < forms[index].shape.size() &&
             forms[index].shape[dim] == sizes.at(name);
    };
    if (std::ranges::all_of(probes, agrees)) return name;
  }
  return std::nullopt;
}

void AddRole(ops::OperationSpec& spec, ProblemShapes& shapes, const TensorForm& form,
             Access access) {
  ops::Role role{.name = form.name.empty() ? "out" : form.name, .access = access};
  while (spec.FindSize(role.name) != nullptr ||
         std::ranges::count(spec.roles, role.name, &ops::Role::name) > 0)
    role.name += '_';
  if (form.dtype != DType::kF32) role.own_dtype = form.dtype;
  for (size_t dim = 0; dim < form.shape.size(); ++dim) {
    const std::optional<std::string> size = SizeOfDim(shapes, spec.roles.size(), dim);
    role.dims.push_back(size.value_or(fmt::format("tensor{}_dim{}", spec.roles.size(), dim)));
    if (!size)
      spec.sizes.push_back({.name = role.dims.back(),
                            .axis = "dim",
                            .formula = ops::Expression::Parse(role.dims.back())});
  }
  spec.roles.push_back(role);
}

ops::OperationSpec SpecOf(ProblemShapes& shapes, const Request& request, const Device& device) {
  ops::OperationSpec spec{.name = "problem"};
  for (const std::string& name : shapes.names())
    spec.sizes.push_back(
        {.name = name, .axis = "dim", .label = name, .in_use = shapes.own().at(name)});
  const Measurement& own = shapes.At(shapes.own());
  if (own.inputs.empty() || own.results.empty())
    throw UsageError("the problem's model must take a tensor and give one");
  for (const TensorForm& form : own.inputs) AddRole(spec, shapes, form, Access::kIn);
  for (const TensorForm& form : own.parameters) AddRole(spec, shapes, form, Access::kParameter);
  for (const TensorForm& form : own.results) AddRole(spec, shapes, form, Access::kResult);
  const auto is_affordable = [&](const Measurement& measured) {
    return CanLeadSweep(WorkOf(measured, device), ElementsOf(measured), request, device);
  };
  CompleteSpec(
      spec, [&](const ops::Sizes& sizes) { return !is_affordable(shapes.At(shapes.Near(sizes))); });

  ops::SweepShape row;
  for (const ops::SizeSpec& size : spec.sizes)
    row.sizes.push_back(std::max<int64_t>(size.in_use, 1));
  if (is_affordable(own)) {
    spec.sweep[0] = row;
  } else {
    spec.not_tried.push_back(fmt::format(
        "all of the problem's own sizes at once, with {:.2g} elements: {}", ElementsOf(own),
        request.thorough ? "their float64 reference does not fit in memory"
                         : "--thorough tries them, if they fit in memory"));
  }
  spec.not_tried.emplace_back("gradients and strided inputs, which the problem does not ask for");
  return spec;
}

}  // namespace

std::unique_ptr<ReferenceOperation> LoadProblem(const Request& request,
                                                const harness::Abilities& answer, Device& device,
                                                Progress& progress) {
  const Path& path = request.kernel->problem;
  const harness::KernelFile file{
      .kind = harness::KernelFile::Kind::kPython, .path = path, .problem = path};
  const auto model = std::make_shared<harness::PythonKernel>(file, request.worker, progress);
  ProblemShapes shapes(model, request.signature.shape);
  ops::OperationSpec spec = SpecOf(shapes, request, device);
  if (!answer.takes_weights && !shapes.At(shapes.own()).parameters.empty())
    spec.not_tried.emplace_back(
        "other weights than those of one seed, since the answer holds other tensors than the "
        "model");
  return std::make_unique<ProblemOperation>(
      std::move(spec),
      ReferenceOperation::Origin{.worker = model,
                                 .device = &device,
                                 .has_maker = true,
                                 .new_weights = answer.takes_weights},
      std::move(shapes));
}

}  // namespace heddle::check
