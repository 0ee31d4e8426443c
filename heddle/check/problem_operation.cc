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
// A dim is taken to be a size if the two agree at the problem's own sizes and near these.
constexpr int64_t kProbes[][5] = {{17, 29, 37, 23, 41}, {44, 26, 22, 38, 34}};

std::vector<TensorForm> FormsOf(const Measurement& measured) {
  std::vector<TensorForm> forms = measured.inputs;
  forms.insert(forms.end(), measured.parameters.begin(), measured.parameters.end());
  forms.insert(forms.end(), measured.results.begin(), measured.results.end());
  return forms;
}

double WorkOf(const Measurement& measured, const Device& device) {
  double elements = 0;
  for (const TensorForm& form : FormsOf(measured))
    elements += static_cast<double>(NumElements(form.shape));
  return kRunsPerTrial * measured.operations +
         elements *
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

// The swept size that a dim of tensor `index` follows, if any.
std::optional<std::string> SizeOfDim(ProblemShapes& shapes, size_t index, size_t dim) {
  std::vector<ops::Sizes> probes{shapes.own()};
  for (const auto& values : kProbes) {
    ops::Sizes wanted;
    for (const std::string& name : shapes.names()) {
      const int64_t value = values[wanted.size() % std::size(values)];
      wanted[name] = value;
    }
    probes.push_back(shapes.Near(wanted));
  }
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
    role.name += "_";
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
  CompleteSpec(spec, [](const ops::Sizes& /*sizes*/) { return false; });

  ops::SweepShape row;
  for (const ops::SizeSpec& size : spec.sizes)
    row.sizes.push_back(std::max<int64_t>(size.in_use, 1));
  double elements = 0;
  for (const TensorForm& form : FormsOf(own))
    elements += static_cast<double>(NumElements(form.shape));
  if (CanLeadSweep(WorkOf(own, device), elements, request, device)) {
    spec.sweep[0] = row;
  } else {
    spec.not_tried.push_back(
        fmt::format("all of the problem's own sizes at once, with {:.2g} elements: {}", elements,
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
