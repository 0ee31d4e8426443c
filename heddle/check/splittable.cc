#include "heddle/check/splittable.h"

#include <algorithm>

#include "heddle/check/users_spec.h"
#include "heddle/compare/locator.h"
#include "heddle/compare/tolerance.h"
#include "heddle/kernels/copy.h"

namespace heddle::check {
namespace {

// Far above the rounding of f64, and of the parts that a reference may compute in f32.
constexpr double kSlack = 1e-5;

// A piece would change what a formula or an index means, or be cut along two dims at once.
bool IsEntangled(const ops::OperationSpec& spec, const std::string& size) {
  const auto uses = [&](const ops::Expression& one) {
    return std::ranges::count(one.Names(), size) > 0;
  };
  return std::ranges::any_of(
             spec.sizes,
             [&](const ops::SizeSpec& other) { return other.formula && uses(*other.formula); }) ||
         std::ranges::any_of(spec.roles, [&](const ops::Role& role) {
           return std::ranges::count(role.dims, size) > 1 ||
                  (role.range && (uses(role.range->lowest) || uses(role.range->highest)));
         });
}

bool SplitsInTwo(const ops::Operation& operation, const ops::Problem& problem,
                 const ops::Inputs& inputs, const std::string& size) {
  const Tensor whole = Clone(operation.Evaluate(problem, inputs), LogicalGpu::Host());
  const Tensor joined = Full(whole.gpu(), whole.shape(), DType::kF64, 0);
  const int64_t half = problem.size(size) / 2;
  for (const int64_t start : {int64_t{0}, half}) {
    ops::Problem local = problem;
    local.sizes[size] = start == 0 ? half : problem.size(size) - half;
    const auto piece_of = [&](const Tensor& tensor, const ops::Role& role) {
      const int dim = role.DimOf(size);
      return dim < 0 ? tensor : tensor.Slice(dim, start, local.size(size));
    };
    ops::Inputs pieces;
    for (const Tensor& input : inputs)
      pieces.push_back(piece_of(input, problem.roles[pieces.size()]));
    const Tensor part = piece_of(joined, problem.output());
    MapInto(BinaryOp::kAdd, part, To(operation.Evaluate(local, pieces), part.gpu()), part);
  }
  return compare::Comparison{joined, whole, compare::ToleranceAround(whole, kSlack)}.IsRight();
}

}  // namespace

std::vector<std::string> SplittableSizes(const ops::Operation& operation,
                                         const ops::Problem& problem, const ops::Inputs& inputs) {
  std::vector<std::string> sizes = SweptSizes(operation.spec());
  std::erase_if(sizes, [&](const std::string& size) {
    if (problem.size(size) < 2 || IsEntangled(operation.spec(), size)) return true;
    ops::Problem one = problem;
    try {
      while (one.focus < one.output_count && SplitsInTwo(operation, one, inputs, size)) ++one.focus;
    } catch (const ops::UndefinedError&) {
      return true;
    }
    return one.focus < one.output_count;
  });
  return sizes;
}

}  // namespace heddle::check
