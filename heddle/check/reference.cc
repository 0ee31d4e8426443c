// An operation that is known only by a Python function, which is run in float64.

#include "heddle/check/reference.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "heddle/compare/axes.h"
#include "heddle/core/error.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"
#include "heddle/harness/python_kernel.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/reduce.h"

namespace heddle::check {
namespace {

using Use = ops::SweepShape::Use;

// The result's dims are told apart by giving each size a value of its own, from a list this long.
constexpr size_t kMostSizes = 8;
// Bounds the product of a row's sizes, since the function's real cost is unknown.
constexpr double kMostWork = 4e6;
// That cost is guessed at this many operations for each combination of indices, as in a matmul, but
// no more than a long sum's for each element.
constexpr double kWorkPerIndex = 20;
constexpr double kMostWorkPerElement = 2000;
// The inputs are rounded at random this often. Few draws give a noisy variance for one element, so
// each also gets a share of its row's mean variance and of the whole tensor's.
constexpr int kDraws = 3;
constexpr double kShareOfRow = 0.5;
constexpr double kShareOfWhole = 0.05;
// Where everything cancels, as in the norm of one element, the result shows nothing of its terms.
// They are then taken to be up to 100.
constexpr double kSquareOfHiddenTerms = 1e4;

Reference::Parameter ParseParameter(const std::string& text) {
  const std::vector<std::string_view> parts = Split(text, "[]");
  if (const auto sides = Split(text, "="); parts.size() == 1 && sides.size() == 2)
    return {{.name = std::string(Trim(sides[0])), .value = ParseNumber(sides[1], "--arg " + text)}};
  const bool is_tensor = parts.size() == 3 && !Trim(parts[0]).empty() && Trim(parts[0]) != "out" &&
                         !Trim(parts[1]).empty() && !Contains(parts[0], ",") &&
                         !Contains(parts[2], ",");
  if (!is_tensor) {
    throw UsageError(fmt::format(
        "--arg: cannot read '{}'. Write 'x[tokens,64]', 'w[dim]:f32' or eps=1e-5.", text));
  }
  Reference::Parameter parameter{
      ops::ParseTerms(fmt::format("{}{}", parts[0], parts[2]), "--arg")[0]};
  for (const std::string_view untrimmed : Split(parts[1], ",")) {
    const std::string dim(Trim(untrimmed));
    if (ops::IsIdentifier(dim)) {
      parameter.dims.emplace_back(dim);
    } else {
      parameter.dims.emplace_back(ParseInteger(dim, "--arg " + text));
    }
  }
  return parameter;
}

struct Description {
  ops::Problem base;
  std::vector<std::string> sizes;
  ops::Sizes fixed;  // Numbers stand for sizes of their own, which are never swept.
  ops::Prototype call{.symbol = "kernel"};

  std::string AddSize(const std::string& name) {
    if (std::count(sizes.begin(), sizes.end(), name) == 0) sizes.push_back(name);
    return name;
  }

  std::string AddSize(int64_t number) {
    const std::string name = fmt::format("fixed{}", number);
    fixed[name] = number;
    return AddSize(name);
  }

  void Add(const Reference::Parameter& parameter) {
    const std::string& name = parameter.term.name;
    if (parameter.dims.empty()) {
      base.settings[name] = *parameter.term.value;
      call.terms.push_back({name});
      return;
    }
    ops::Role role{name, {}, DType::kF64};
    for (const auto& dim : parameter.dims)
      role.dims.push_back(std::visit([&](const auto& size) { return AddSize(size); }, dim));
    base.roles.push_back(role);
    call.terms.push_back(parameter.term);
  }

  // Each dim of the result is a size, or a constant, at two sets of sizes that all differ.
  // Returns how many results there are.
  int AddOutput(harness::PythonKernel& reference, DeviceKind device, int result) {
    size_t results = 0;
    constexpr int64_t kProbes[2][kMostSizes] = {{16, 6, 10, 14, 22, 2, 4, 8},
                                                {32, 10, 14, 6, 2, 4, 8, 22}};
    ops::Sizes probes[2];
    Shape shapes[2];
    for (int round = 0; round < 2; ++round) {
      for (size_t i = 0; i < sizes.size(); ++i)
        probes[round][sizes[i]] =
            fixed.contains(sizes[i]) ? fixed.at(sizes[i]) : kProbes[round][sizes.size() - 1 - i];
      ops::Problem problem = base;
      problem.roles.push_back({"out"});
      problem.sizes = probes[round];
      const std::vector<Shape> all = reference.ShapesOfResults(problem, device);
      results = all.size();
      shapes[round] = all.at(result);
      if (shapes[round].empty()) shapes[round] = {1};
    }
    ops::Role out{"out"};
    for (size_t dim = 0; dim < shapes[0].size() && shapes[0].size() == shapes[1].size(); ++dim) {
      const auto follows = std::find_if(sizes.begin(), sizes.end(), [&](const std::string& size) {
        return probes[0].contains(size) && probes[0][size] == shapes[0][dim] &&
               probes[1][size] == shapes[1][dim];
      });
      if (follows == sizes.end() && shapes[0][dim] != shapes[1][dim]) break;
      out.dims.push_back(follows != sizes.end() ? *follows : AddSize(shapes[0][dim]));
    }
    if (out.dims.size() != shapes[0].size()) {
      throw UsageError(fmt::format(
          "dim {} of the reference's result {} is none of the named sizes. Give the sizes "
          "that it comes from as numbers.",
          out.dims.size(), result + 1));
    }
    base.roles.push_back(out);
    call.terms.push_back({out.name});
    return static_cast<int>(results);
  }
};

// Awkward sizes, in a rotation that keeps a row's sizes apart.
std::vector<ops::SweepShape> SweepFor(const Description& described) {
  const std::vector<std::string>& sizes = described.sizes;
  const Shape awkward{100, 300, 21, 47,   1,  7,   33, 64,   129, 31,
                      256, 65,  2,  1031, 17, 128, 3,  4099, 32,  257};
  // Ten rows go once round that list, and five more pair its sizes in another way.
  constexpr size_t kRowsInTurn = 10;
  constexpr size_t kRows = 15;
  // As in the operations' own tables.
  constexpr size_t kRowForEveryInput = 1;
  constexpr size_t kRowOfOnes = 2;
  std::vector<ops::SweepShape> rows;
  for (size_t row = 0; row < kRows; ++row) {
    const size_t start = 2 * row + row / kRowsInTurn;
    const size_t step = row < kRowsInTurn ? 1 : 3;
    Shape shape;
    for (size_t i = 0; i < sizes.size(); ++i)
      shape.push_back(row == kRowOfOnes ? 1 : awkward[(start + i * step) % awkward.size()]);
    const auto work = [&] {
      double product = 1;
      for (size_t i = 0; i < sizes.size(); ++i) {
        if (!described.fixed.contains(sizes[i])) product *= static_cast<double>(shape[i]);
      }
      return product;
    };
    for (size_t i = 0; work() > kMostWork; i = (i + 1) % shape.size())
      shape[i] = CeilDiv(shape[i], 2);
    rows.push_back({shape, row == kRowForEveryInput ? Use::kEveryInput : Use::kOnce});
  }
  return rows;
}

ops::OperationSpec SpecOf(const Description& described) {
  ops::OperationSpec spec{.name = "reference",
                          .usual_call = described.call,
                          .roles = described.base.roles,
                          .input_kinds = {"normal", "large"},
                          .sweep = SweepFor(described)};
  const ops::Role& out = described.base.output();
  const std::vector<std::string> axes = compare::AxesFor(out.dims.size());
  for (const std::string& size : described.sizes) {
    const int dim = out.DimOf(size);
    spec.sizes.push_back({.name = size, .axis = dim < 0 ? "dim" : axes[dim]});
    ops::Term& term = spec.usual_call.terms.emplace_back(ops::Term{size});
    if (described.fixed.contains(size)) term.value = static_cast<double>(described.fixed.at(size));
    const auto holder = std::find_if(spec.roles.begin(), spec.roles.end(),
                                     [&](const ops::Role& role) { return role.DimOf(size) >= 0; });
    if (dim < 0) spec.reductions.push_back({size, holder->name});
  }
  for (const auto& [name, value] : described.base.settings)
    spec.settings.push_back({name, Cause::kWrongArgument});
  return spec;
}

class ReferenceOperation final : public ops::Operation {
 public:
  ReferenceOperation(const Description& described, std::unique_ptr<harness::PythonKernel> reference,
                     Device& device)
      : ops::Operation(SpecOf(described)),
        settings_(described.base.settings),
        reference_(std::move(reference)),
        exact_(
            ops::MakeSignature({.operation = this, .precision = compare::Precision{DType::kF64}})) {
    reference_->Bind(exact_, device);
  }

  double DefaultSetting(std::string_view name, const ops::Sizes& /*sizes*/) const override {
    return settings_.find(name)->second;
  }

  double Work(const ops::Sizes& sizes) const override {
    double product = kWorkPerIndex;
    for (const auto& [name, size] : sizes) product *= static_cast<double>(size);
    double elements = 0;
    for (const ops::Role& role : spec().roles)
      elements += static_cast<double>(NumElements(role.ShapeAt(sizes)));
    return std::min(product, kMostWorkPerElement * elements);
  }

  void ShapeInputs(const ops::Problem& /*problem*/, std::string_view kind,
                   ops::Inputs& draws) const override {
    if (kind == "large") draws[0] = draws[0] * ops::kLargeInputs;
  }

  Tensor Evaluate(const ops::Problem& problem, const ops::Inputs& inputs) const override {
    ops::Problem exact = problem;
    for (ops::Role& role : exact.roles) role.dtype = IsFloat(role.dtype) ? DType::kF64 : role.dtype;
    const harness::Outcome outcome = reference_->Run(exact, inputs, {.prefill = 0});
    if (outcome.end == harness::Outcome::End::kReturned) return outcome.out;
    throw UsageError(
        fmt::format("the reference fails at {}: {}\nIf it takes only some sizes, say which, as in "
                    "--shape dim%2.",
                    ops::FormatSizes(*this, problem.sizes), outcome.message));
  }

  // What rounding does inside the function is unknown. Its answer to rounding of the inputs shows
  // how well it is conditioned, and sums get a share of the row's size.
  compare::Estimate Expect(const ops::Problem& problem, const ops::Inputs& inputs,
                           const compare::Rounding& rounding) const override {
    const Tensor value = Evaluate(problem, inputs);
    Tensor spread = value * 0;
    int64_t longest = 1;
    for (const auto& [name, size] : problem.sizes) longest = std::max(longest, size);
    const double relative = rounding.stage + rounding.sum * static_cast<double>(longest);
    for (int draw = 0; draw < kDraws; ++draw) {
      ops::Inputs shaken = inputs;
      for (int role = 0; role < problem.input_count(); ++role) {
        if (!IsFloat(problem.roles[role].dtype)) continue;
        const Tensor noise =
            RandomNormal(value.gpu(), inputs[role].shape(), DType::kF64, 64 * draw + role);
        shaken[role] = inputs[role] * (noise * std::sqrt(relative) + 1);
      }
      spread = spread + compare::Square(Evaluate(problem, shaken) - value) * (1.0 / kDraws);
    }
    const bool vanishes = ToValues(Reduce(ReduceOp::kMax, compare::Square(value)))[0] == 0;
    const Tensor variance = spread + compare::Square(value) * relative +
                            (vanishes ? kSquareOfHiddenTerms * rounding.sum : 0);
    return compare::Stored({value, variance + Reduce(ReduceOp::kAvg, variance, -1) * kShareOfRow +
                                       Reduce(ReduceOp::kAvg, spread) * kShareOfWhole},
                           rounding);
  }

 private:
  std::map<std::string, double, std::less<>> settings_;
  std::unique_ptr<harness::PythonKernel> reference_;
  ops::Signature exact_;
};

}  // namespace

Reference Reference::Parse(const std::string& function, const std::vector<std::string>& arguments) {
  Reference reference{harness::KernelFile::Parse(function)};
  if (reference.file.kind != harness::KernelFile::Kind::kPython)
    throw UsageError("--reference is written file.py:function");
  for (const std::string& argument : arguments)
    reference.parameters.push_back(ParseParameter(argument));
  if (std::ranges::all_of(reference.parameters,
                          [](const Parameter& one) { return one.dims.empty(); })) {
    throw UsageError(
        "--reference needs the tensors that it takes, as in --arg 'x[tokens,dim]' --arg 'w[dim]'");
  }
  return reference;
}

LoadedReference LoadReference(const Reference& reference, const harness::WorkerOptions& worker,
                              const std::optional<compare::Precision>& precision, Device& device,
                              Progress& progress) {
  Description described;
  for (const Reference::Parameter& parameter : reference.parameters) described.Add(parameter);
  if (described.sizes.size() > kMostSizes)
    throw UsageError(fmt::format("--arg may name {} sizes", kMostSizes));
  auto function = std::make_unique<harness::PythonKernel>(reference.file, worker, progress);
  const int results = described.AddOutput(*function, device.kind(), worker.result);
  // Later results are often statistics in f32 or indices, which a narrow type could not hold.
  if (worker.result > 0 && precision.value_or(compare::Precision()).dtype != DType::kF64)
    described.call.terms.back().dtype = DType::kF32;
  return {std::make_unique<ReferenceOperation>(described, std::move(function), device), results};
}

}  // namespace heddle::check
