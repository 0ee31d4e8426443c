// An operation that is known only by a Python function, which is run in float64.

#include "heddle/check/python/reference.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "heddle/check/diff_tensors.h"
#include "heddle/check/python/python_kernel.h"
#include "heddle/core/error.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/reduce.h"

namespace heddle::check {
namespace {

using Use = SweepShape::Use;

constexpr size_t kMostSizes = 8;
constexpr double kMostWork = 4e6;

// Numbers stand for sizes of their own, which are never swept.
std::string SizeFor(int64_t number) { return fmt::format("fixed{}", number); }

std::optional<int64_t> NumberOf(const std::string& size) {
  return size.starts_with("fixed") ? std::optional(ParseInteger(size.substr(5), "--arg"))
                                   : std::nullopt;
}

struct Description {
  Problem base;
  std::vector<std::string> sizes;
  std::vector<std::string> words;  // Of the call.
  std::string out_word = "out";

  void AddSize(const std::string& name) {
    if (std::count(sizes.begin(), sizes.end(), name) == 0) sizes.push_back(name);
  }

  // "x[tokens,64]:f16" or "eps=1e-5".
  void Read(const std::string& text) {
    const std::vector<std::string_view> parts = Split(text, "[]");
    if (const auto sides = Split(text, "="); parts.size() == 1 && sides.size() == 2) {
      base.settings[std::string(Trim(sides[0]))] = ParseNumber(sides[1], "--arg " + text);
      words.emplace_back(Trim(sides[0]));
      return;
    }
    if (parts.size() != 3 || Trim(parts[0]).empty() || Trim(parts[0]) == "out" ||
        Trim(parts[1]).empty())
      throw UsageError(fmt::format(
          "--arg: cannot read '{}'. Write 'x[tokens,64]', 'w[dim]:f32' or eps=1e-5.", text));
    Role& role = base.roles.emplace_back(Role{std::string(Trim(parts[0])), {}, DType::kF64});
    for (const std::string_view untrimmed : Split(parts[1], ",")) {
      const std::string dim(Trim(untrimmed));
      role.dims.push_back(std::isdigit(static_cast<unsigned char>(dim[0]))
                              ? SizeFor(ParseInteger(dim, "--arg"))
                              : dim);
      AddSize(role.dims.back());
    }
    words.push_back(role.name + std::string(parts[2]));
  }

  // Each dim of the result is a size, or a constant, at two sets of sizes that all differ.
  // Returns how many results there are.
  int AddOutput(PythonKernel& reference, DeviceKind device, int result) {
    size_t results = 0;
    constexpr int64_t kProbes[2][kMostSizes] = {{16, 6, 10, 14, 22, 2, 4, 8},
                                                {32, 10, 14, 6, 2, 4, 8, 22}};
    Sizes probes[2];
    Shape shapes[2];
    for (int round = 0; round < 2; ++round) {
      for (size_t i = 0; i < sizes.size(); ++i)
        probes[round][sizes[i]] = NumberOf(sizes[i]).value_or(kProbes[round][sizes.size() - 1 - i]);
      Problem problem = base;
      problem.roles.push_back({"out"});
      problem.sizes = probes[round];
      const std::vector<Shape> all = reference.ShapesOfResults(problem, device);
      results = all.size();
      shapes[round] = all.at(result);
      if (shapes[round].empty()) shapes[round] = {1};
    }
    Role out{"out"};
    for (size_t dim = 0; dim < shapes[0].size() && shapes[0].size() == shapes[1].size(); ++dim) {
      const auto follows = std::find_if(sizes.begin(), sizes.end(), [&](const std::string& size) {
        return probes[0].contains(size) && probes[0][size] == shapes[0][dim] &&
               probes[1][size] == shapes[1][dim];
      });
      if (follows == sizes.end() && shapes[0][dim] != shapes[1][dim]) break;
      out.dims.push_back(follows != sizes.end() ? *follows : SizeFor(shapes[0][dim]));
      AddSize(out.dims.back());
    }
    if (out.dims.size() != shapes[0].size()) {
      throw UsageError(fmt::format(
          "dim {} of the reference's result {} is none of the named sizes. Give the sizes "
          "that it comes from as numbers.",
          out.dims.size(), result + 1));
    }
    base.roles.push_back(out);
    return static_cast<int>(results);
  }
};

// Awkward sizes, in a rotation that keeps a row's sizes apart.
std::vector<SweepShape> SweepFor(const std::vector<std::string>& sizes) {
  const Shape awkward{100, 300, 21, 47,   1,  7,   33, 64,   129, 31,
                      256, 65,  2,  1031, 17, 128, 3,  4099, 32,  257};
  std::vector<SweepShape> rows;
  for (size_t row = 0; row < 15; ++row) {
    Shape shape;
    for (size_t i = 0; i < sizes.size(); ++i)
      shape.push_back(
          row == 2 ? 1 : awkward[(2 * row + i * (row < 10 ? 1 : 3) + row / 10) % awkward.size()]);
    const auto work = [&] {
      double product = 1;
      for (size_t i = 0; i < sizes.size(); ++i)
        product *= NumberOf(sizes[i]) ? 1 : static_cast<double>(shape[i]);
      return product;
    };
    for (size_t i = 0; work() > kMostWork; i = (i + 1) % shape.size())
      shape[i] = CeilDiv(shape[i], 2);
    rows.push_back({shape, row == 1 ? Use::kEveryInput : Use::kOnce});
  }
  return rows;
}

OperationSpec SpecOf(const Description& described) {
  OperationSpec spec{.name = "reference",
                     .roles = described.base.roles,
                     .input_kinds = {"normal", "large"},
                     .sweep = SweepFor(described.sizes)};
  const Role& out = described.base.output();
  const std::vector<std::string> axes = AxesFor("", Shape(out.dims.size()), false);
  std::vector<std::string> words = described.words;
  words.push_back(described.out_word);
  for (const std::string& size : described.sizes) {
    const int dim = out.DimOf(size);
    spec.sizes.push_back({.name = size, .axis = dim < 0 ? "dim" : axes[dim]});
    words.push_back(NumberOf(size) ? fmt::format("{}={}", size, *NumberOf(size)) : size);
    const auto holder = std::find_if(spec.roles.begin(), spec.roles.end(),
                                     [&](const Role& role) { return role.DimOf(size) >= 0; });
    if (dim < 0) spec.reductions.push_back({size, holder->name});
  }
  for (const auto& [name, value] : described.base.settings)
    spec.settings.push_back({name, "wrong_argument"});
  spec.default_call = "kernel(" + Join(words, ", ") + ")";
  return spec;
}

class ReferenceOperation final : public Operation {
 public:
  ReferenceOperation(const Description& described, std::unique_ptr<PythonKernel> reference,
                     Device& device)
      : Operation(SpecOf(described)),
        settings_(described.base.settings),
        reference_(std::move(reference)),
        exact_(ParseCall({.dtype = "f64"}, this)) {
    reference_->Bind(exact_, device);
  }

  double DefaultSetting(std::string_view name, const Sizes& /*sizes*/) const override {
    return settings_.find(name)->second;
  }

  double Work(const Sizes& sizes) const override {
    double product = 20;
    for (const auto& [name, size] : sizes) product *= static_cast<double>(size);
    double elements = 0;
    for (const Role& role : spec().roles)
      elements += static_cast<double>(NumElements(role.ShapeAt(sizes)));
    return std::min(product, 2000 * elements);
  }

  void ShapeInputs(const Problem& /*problem*/, std::string_view kind,
                   Inputs& draws) const override {
    if (kind == "large") draws[0] = draws[0] * 40;
  }

  Tensor Evaluate(const Problem& problem, const Inputs& inputs) const override {
    Problem exact = problem;
    for (Role& role : exact.roles) role.dtype = IsFloat(role.dtype) ? DType::kF64 : role.dtype;
    const Outcome outcome = reference_->Run(exact, inputs, {.prefill = 0});
    if (outcome.end == Outcome::End::kReturned) return outcome.out;
    throw UsageError(
        fmt::format("the reference fails at {}: {}\nIf it takes only some sizes, say which, as in "
                    "--shape dim%2.",
                    FormatSizes(*this, problem.sizes), outcome.message));
  }

  // What rounding does inside the function is unknown. Its answer to rounding of the inputs shows
  // how well it is conditioned, and sums get a share of the row's size.
  Estimate Expect(const Problem& problem, const Inputs& inputs,
                  const Rounding& rounding) const override {
    constexpr int kDraws = 3;
    const Tensor value = Evaluate(problem, inputs);
    Tensor spread = value * 0;
    int64_t longest = 1;
    for (const auto& [name, size] : problem.sizes) longest = std::max(longest, size);
    const double relative = rounding.stage + rounding.sum * static_cast<double>(longest);
    for (int draw = 0; draw < kDraws; ++draw) {
      Inputs shaken = inputs;
      for (int role = 0; role < problem.input_count(); ++role) {
        if (!IsFloat(problem.roles[role].dtype)) continue;
        const Tensor noise =
            RandomNormal(value.gpu(), inputs[role].shape(), DType::kF64, 64 * draw + role);
        shaken[role] = inputs[role] * (noise * std::sqrt(relative) + 1);
      }
      spread = spread + Square(Evaluate(problem, shaken) - value) * (1.0 / kDraws);
    }
    // Where everything cancels, as in the norm of one element, the result shows nothing of its
    // terms.
    const bool vanishes = ToValues(Reduce(ReduceOp::kMax, Square(value)))[0] == 0;
    const Tensor variance = spread + Square(value) * relative + (vanishes ? 1e4 * rounding.sum : 0);
    return Stored({value, variance + Reduce(ReduceOp::kAvg, variance, -1) * 0.5 +
                              Reduce(ReduceOp::kAvg, spread) * 0.05},
                  rounding);
  }

 private:
  std::map<std::string, double, std::less<>> settings_;
  std::unique_ptr<PythonKernel> reference_;
  Call exact_;
};

}  // namespace

std::unique_ptr<Operation> NewReferenceOperation(const CheckOptions& options, Device& device,
                                                 Progress& progress, int& results) {
  if (!options.op.empty() || !options.mesh.empty() || options.huge || !options.layout.empty())
    throw UsageError("--reference goes without --op, --mesh, --layout and --huge");
  if (!IsPythonFunction(options.reference))
    throw UsageError("--reference is written file.py:function");
  Description described;
  for (const std::string& argument : options.arguments) described.Read(argument);
  if (described.base.roles.empty())
    throw UsageError(
        "--reference needs the tensors that it takes, as in --arg 'x[tokens,dim]' --arg 'w[dim]'");
  if (described.sizes.size() > kMostSizes)
    throw UsageError(fmt::format("--arg may name {} sizes", kMostSizes));
  auto reference = std::make_unique<PythonKernel>(options, options.reference,
                                                  options.reference_socket, progress);
  results = described.AddOutput(*reference, device.kind(), options.result);
  // Later results are often statistics in f32 or indices, which a narrow type could not hold.
  if (options.result > 0 && options.dtype != "f64") described.out_word = "out:f32";
  return std::make_unique<ReferenceOperation>(described, std::move(reference), device);
}

}  // namespace heddle::check
