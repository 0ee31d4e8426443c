#include "heddle/check/reference_function.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "heddle/check/reference_inputs.h"
#include "heddle/compare/tolerance.h"
#include "heddle/core/random.h"
#include "heddle/core/text.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/reduce.h"

namespace heddle::check {
namespace {

using compare::FinitePart;
using compare::Square;

// The inputs are rounded at random this often. Few draws give a noisy variance for one element, so
// each also gets a share of its row's mean variance and of the whole tensor's.
constexpr int kDraws = 3;
constexpr int kDrawsForCloseLook = 24;
// A kernel in 16 bits may store this many intermediate results where the reference stores one, as
// x.log_softmax(-1).exp() does. In f32 a rounding has that much to spare already.
constexpr double kNarrowStages = 3;
// Inputs that move by this many roundings meet other rounding errors inside the function.
constexpr double kNudge = 8;
constexpr int kNudgedDraws = 12;
// Another order of the same arithmetic may be twice as far off as the reference.
constexpr double kSquareOfOtherOrder = 4;
constexpr double kShareOfRow = 0.5;
constexpr double kShareOfWhole = 0.05;
// Another order of the same arithmetic may be twice as far off as the reference is at its worst in
// that row. The tolerance is four deviations, so this share of the square gives that.
constexpr double kShareOfWorstInRow = 0.25;
// Where everything cancels, as in the norm of one element, the result shows nothing of its terms.
// They are then taken to be up to 100.
constexpr double kSquareOfHiddenTerms = 1e4;
// Inputs beyond this are no logits, and must not widen a gradient's tolerance without end.
constexpr double kSquareOfLargestLogit = 1e6;
// What f64 leaves of such terms.
constexpr double kSquareOfNothing = 1e-26;
// Moves an input of 0 off a kink, and changes nothing else.
constexpr double kStepOffKink = 1e-12;

// `input` with a relative error of about `deviation` in each element. No kernel has cause to round
// a round value, and a threshold there is meant exactly. For gradients it is the other way round:
// every value moves, up in one draw and down in the next, so that both sides of a kink or a tie
// count as right.
Tensor Shaken(const Tensor& input, double deviation, int role, int draw, bool is_backward) {
  const uint64_t seed = RandomWord(role, is_backward ? draw / 2 : draw);
  const Tensor noise = RandomNormal(input.gpu(), input.shape(), DType::kF64, seed);
  if (!is_backward) return input * (noise * ZeroWhereRound(input) * deviation + 1);
  const double sign = draw % 2 == 1 ? -1 : 1;
  return input * (noise * (sign * deviation) + 1) + noise * (sign * kStepOffKink);
}

// A backward pass often computes exp(logit - lse) anew, from a saved lse. Its result then has the
// relative error that is the logit's absolute one, however well the function is conditioned. This
// gives the square of that factor, by the size of the inputs.
double SquareOfLargestInput(const ops::Problem& problem, const ops::Inputs& inputs) {
  double largest = 1;
  for (int role = 0; role < problem.input_count(); ++role) {
    if (!problem.roles[role].is_real()) continue;
    largest =
        std::max(largest, ToValues(Reduce(ReduceOp::kAvg, Square(FinitePart(inputs[role]))))[0]);
  }
  return std::min(largest, kSquareOfLargestLogit);
}

std::string KeyOf(const ops::Problem& problem, const ops::Inputs& inputs, double relative) {
  std::string key = fmt::format("{}", relative);
  for (const auto& [name, size] : problem.sizes) key += fmt::format(" {}", size);
  for (const auto& [name, value] : problem.settings) key += fmt::format(" {}={}", name, value);
  for (const Tensor& input : inputs) {
    const Tensor on_host = Contiguous(To(input, LogicalGpu::Host()));
    key += Fingerprint(
        {reinterpret_cast<const char*>(on_host.data()), static_cast<size_t>(on_host.bytes())});
  }
  return key;
}

}  // namespace

ReferenceFunction::ReferenceFunction(const ops::Operation& operation,
                                     std::shared_ptr<harness::PythonKernel> worker, Device& device)
    : function_(std::move(worker)),
      exact_(ops::MakeSignature(
          {.operation = &operation, .precision = compare::Precision{DType::kF64}})) {
  for (ops::Role& role : exact_.base.roles) {
    if (IsFloat(role.dtype) || role.is_output()) role.dtype = DType::kF64;
    // PyTorch has few operators for u16, u32 and u64.
    role.dtype = ArithmeticType(role.dtype);
  }
  // A reference in NumPy serves a kernel on a GPU too.
  function_->Bind(exact_,
                  function_->abilities().can_use_gpu ? device : GetDevice(DeviceKind::kCpu));
}

void ReferenceFunction::MakeOwnInputs(const ops::Problem& problem,
                                      const harness::InputRecipe& recipe, ops::Inputs& inputs) {
  // To the worker this is a function that changes its inputs in place.
  ops::Signature maker = exact_;
  const int count = exact_.base.input_count();
  std::vector<ops::Role>& roles = maker.base.roles;
  roles.resize(count);
  maker.layouts.resize(count);
  maker.base.output_count = count;
  std::erase_if(maker.arguments, [&](const ops::Argument& argument) {
    return exact_.base.IndexOf(argument.name) >= count;
  });
  for (int role = 0; role < count; ++role) {
    roles.push_back({.name = "made " + roles[role].name,
                     .dims = roles[role].dims,
                     .dtype = roles[role].dtype,
                     .access = ops::Access::kLeft,
                     .shares = roles[role].name});
    maker.layouts.push_back(exact_.layouts[role]);
  }
  function_->Rebind(maker);
  const harness::Outcome outcome = function_->MakeInputs(maker.At(problem.sizes), inputs, recipe);
  if (outcome.end != harness::Outcome::End::kReturned) {
    throw ops::UndefinedError(
        fmt::format("the inputs cannot be made at {}: {}\nIf only some sizes will do, say which, "
                    "as in --shape dim%2.",
                    ops::FormatSizes(*exact_.operation, problem.sizes), outcome.message));
  }
  inputs = outcome.outputs;
}

size_t ReferenceFunction::PositionOf(const ops::Problem& problem) const {
  return exact_.base.IndexOf(problem.output().name) - exact_.base.input_count();
}

ops::Problem ReferenceFunction::OwnProblem(const ops::Problem& problem,
                                           bool in_kernels_types) const {
  ops::Problem own = exact_.At(problem.sizes);
  own.settings = problem.settings;
  for (int role = 0; role < own.input_count() && in_kernels_types; ++role) {
    if (IsFloat(own.roles[role].dtype))
      own.roles[role].dtype = ArithmeticType(problem.roles[role].dtype);
  }
  // A result is stored in its own type too, where it may overflow.
  for (int role = problem.input_count(); role < std::ssize(problem.roles) && in_kernels_types;
       ++role) {
    const int index = own.IndexOf(problem.roles[role].name);
    if (index >= 0 && IsFloat(problem.roles[role].dtype))
      own.roles[index].dtype = ArithmeticType(problem.roles[role].dtype);
  }
  return own;
}

harness::Outcome ReferenceFunction::Measure(const ops::Problem& problem, const ops::Inputs& inputs,
                                            harness::Meter meter) {
  function_->Rebind(exact_);
  return function_->Run(OwnProblem(problem, true), inputs, {.prefill = 0, .meter = meter});
}

ReferenceFunction::Outputs ReferenceFunction::Run(const ops::Problem& problem,
                                                  const ops::Inputs& inputs,
                                                  bool in_kernels_types) {
  const ops::Problem own = OwnProblem(problem, in_kernels_types);
  function_->Rebind(exact_);
  harness::Outcome outcome = function_->Run(own, inputs, {.prefill = 0});
  for (Tensor& output : outcome.outputs) {
    if (output.numel() > 0) output = Cast(output, DType::kF64);
  }
  // PyTorch code packs bits in signed integers, so an unsigned result takes the same bits.
  for (int role = problem.input_count(); role < std::ssize(problem.roles); ++role) {
    const ops::Role& result = problem.roles[role];
    if (!IsUnsigned(result.dtype) || !IsStorageType(result.dtype) || outcome.outputs.empty())
      continue;
    Tensor& output = outcome.outputs[own.IndexOf(result.name) - own.input_count()];
    output = Cast(Cast(Cast(output, DType::kI64), result.dtype), DType::kF64);
  }
  if (outcome.end == harness::Outcome::End::kReturned) return std::move(outcome.outputs);
  throw ops::UndefinedError(fmt::format(
      "the reference fails at {}: {}\nIf it takes only some sizes, say which, as in --shape dim%2.",
      ops::FormatSizes(*exact_.operation, problem.sizes), outcome.message));
}

Tensor ReferenceFunction::Evaluate(const ops::Problem& problem, const ops::Inputs& inputs) {
  return Run(problem, inputs, false)[PositionOf(problem)];
}

ReferenceFunction::Outputs ReferenceFunction::RunShaken(const ops::Problem& problem,
                                                        ops::Inputs inputs, double relative,
                                                        int draw) {
  for (int role = 0; role < problem.input_count(); ++role) {
    if (problem.roles[role].is_real())
      inputs[role] = Shaken(inputs[role], std::sqrt(relative), role, draw, is_backward());
  }
  return Run(problem, inputs, false);
}

const ReferenceFunction::Runs& ReferenceFunction::RunsFor(const ops::Problem& problem,
                                                          const ops::Inputs& inputs,
                                                          double relative) {
  Runs runs{.key = KeyOf(problem, inputs, relative), .gpu = inputs[0].gpu()};
  if (runs.key == last_.key && runs.gpu == last_.gpu) return last_;
  runs.exact = Run(problem, inputs, false);
  for (int draw = 0; draw < (is_backward() ? kDraws + kDraws % 2 : kDraws); ++draw)
    runs.shaken.push_back(RunShaken(problem, inputs, relative, draw));
  try {
    if (can_run_narrow_ && problem.precision.dtype != DType::kF64)
      runs.narrow = Run(problem, inputs, true);
  } catch (const UsageError&) {
    can_run_narrow_ = false;  // NumPy has no bf16, and PyTorch mixes no types in a matmul.
  }
  last_ = std::move(runs);
  return last_;
}

// Where terms cancel, an element's error depends on them, and not on its value or its neighbours'.
// One run in the kernel's types may by chance show none of that, and round inputs are never shaken.
Tensor ReferenceFunction::VarianceNearby(const ops::Problem& problem, const ops::Inputs& inputs,
                                         const Tensor& value, double relative) {
  const size_t position = PositionOf(problem);
  // A threshold at a round value is meant exactly, so a jump counts as no more than a rounding.
  const Tensor most = Reduce(ReduceOp::kMax, Square(FinitePart(value))) * relative;
  Tensor sum = FinitePart(value) * 0;
  for (int draw = 0; draw < kNudgedDraws; ++draw) {
    ops::Inputs nudged = inputs;
    for (int role = 0; role < problem.input_count(); ++role) {
      if (!problem.roles[role].is_real()) continue;
      const Tensor noise = RandomNormal(inputs[role].gpu(), inputs[role].shape(), DType::kF64,
                                        RandomWord(role, kDrawsForCloseLook + draw));
      const Tensor moved = inputs[role] * (noise * (kNudge * std::sqrt(relative)) + 1);
      nudged[role] = Cast(ops::RoundFor(problem, problem.roles[role], moved), DType::kF64);
    }
    const Tensor exact = Run(problem, nudged, false)[position];
    sum = sum + Map(BinaryOp::kMin, FinitePart(Square((exact - value) * (1 / kNudge))), most);
    if (last_.narrow.empty()) continue;
    const Tensor own_error = compare::ErrorBeforeStoring(Run(problem, nudged, true)[position],
                                                         exact, problem.output().dtype);
    sum = sum + FinitePart(Square(own_error)) * kSquareOfOtherOrder;
  }
  return sum * (1.0 / kNudgedDraws);
}

// What rounding does inside the function is unknown. Its answer to rounding of the inputs shows how
// well it is conditioned, and its own error in the kernel's types shows what it loses inside.
compare::Estimate ReferenceFunction::Expect(const ops::Problem& problem, const ops::Inputs& inputs,
                                            const compare::Rounding& rounding, bool closely) {
  int64_t longest = 1;
  for (const auto& [name, size] : problem.sizes) longest = std::max(longest, size);
  const double stages = rounding.has_few_bits() ? kNarrowStages : 1;
  const double summing = rounding.sum * static_cast<double>(longest);
  const double relative = stages * rounding.stage + summing;
  const Runs& runs = RunsFor(problem, inputs, relative);
  const size_t position = PositionOf(problem);
  const Tensor& value = runs.exact[position];
  if (value.numel() == 0) return {};

  const Tensor finite = FinitePart(value);
  // Infinite wherever some rounding loses a value that is finite. No kernel is held to more.
  Tensor lost = finite * 0;
  const auto squared_error_of = [&](const Tensor& other) {
    if (!compare::IsFinite(other)) lost = compare::UnjudgedWhereNotFinite(lost, other, &value);
    return FinitePart(Square(compare::ErrorBeforeStoring(other, value, problem.output().dtype)));
  };
  Tensor spread = finite * 0;
  for (const Outputs& outputs : runs.shaken)
    spread = spread +
             squared_error_of(outputs[position]) * (1.0 / static_cast<double>(runs.shaken.size()));
  if (closely) {
    Tensor sum = finite * 0;
    for (int draw = 0; draw < kDrawsForCloseLook; ++draw)
      sum = sum + squared_error_of(RunShaken(problem, inputs, relative, draw)[position]);
    spread = Map(BinaryOp::kMax, spread, sum * (1.0 / kDrawsForCloseLook));
  }
  const Tensor own_error =
      runs.narrow.empty() ? finite * 0 : squared_error_of(runs.narrow[position]);
  if (!IsFloat(problem.output().dtype)) return {value, spread + own_error};

  const bool vanishes = ToValues(Reduce(ReduceOp::kMax, Square(finite)))[0] < kSquareOfNothing;
  Tensor variance =
      spread + Square(finite) * relative +
      (vanishes ? kSquareOfHiddenTerms * (is_backward() ? relative : rounding.sum) : 0);
  if (is_backward()) {
    // A gradient often cancels in some rows alone, as that of a query which sees one key does. The
    // terms of a row that cancels altogether are taken to be as large as any value of the tensor.
    const Tensor squares = Square(finite);
    const Tensor row_size = Reduce(ReduceOp::kMax, squares, -1) + kSquareOfNothing;
    const Tensor hidden = Reduce(ReduceOp::kMax, squares) * kSquareOfNothing / row_size;
    const Tensor terms = hidden + Reduce(ReduceOp::kAvg, squares);
    variance = variance + terms * relative +
               (squares + terms) * (summing * SquareOfLargestInput(problem, inputs));
  }
  // A row of one element is no sample, so the whole tensor stands in for it.
  const Tensor worst = value.size(-1) > 1 ? Reduce(ReduceOp::kMax, own_error, -1)
                                          : Reduce(ReduceOp::kMax, own_error);
  variance = variance + Reduce(ReduceOp::kAvg, variance, -1) * kShareOfRow +
             Reduce(ReduceOp::kAvg, spread) * kShareOfWhole + worst * kShareOfWorstInRow;
  if (closely)
    variance = Map(BinaryOp::kMax, variance, VarianceNearby(problem, inputs, value, relative));
  return compare::Stored({value, variance + lost}, rounding);
}

}  // namespace heddle::check
