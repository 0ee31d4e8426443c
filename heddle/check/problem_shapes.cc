#include "heddle/check/problem_shapes.h"

#include <algorithm>
#include <set>

#include "heddle/core/sizes.h"

namespace heddle::check {
namespace {

// Whatever must divide a size divides the problem's own value too.
std::set<int64_t> Candidates(int64_t wanted, int64_t own) {
  std::set<int64_t> values;
  for (int64_t divisor = 1; divisor * divisor <= own; ++divisor) {
    if (own % divisor == 0)
      values.insert({RoundUp(wanted, divisor), RoundUp(wanted, own / divisor)});
  }
  // For a size that must only be large enough, as an image must for its filter.
  for (int64_t larger = 2 * wanted + 1; larger < own; larger = 2 * larger + 1)
    values.insert(larger);
  return values;
}

}  // namespace

ProblemShapes::ProblemShapes(std::shared_ptr<harness::PythonKernel> worker,
                             const std::vector<ops::Term>& shape)
    : worker_(std::move(worker)) {
  for (const auto& [name, value] : worker_->SizesOfProblem()) {
    const auto pin = std::ranges::find_if(shape, [&, size = name](const ops::Term& term) {
      return term.name == size && term.value >= 1;
    });
    names_.push_back(name);
    own_[name] = pin == shape.end() ? value : static_cast<int64_t>(*pin->value);
    if (pin == shape.end()) movable_.push_back(name);
  }
  if (!Accepts(own_)) {
    throw UsageError(
        "cannot find the shapes of the problem's model, which is first run on PyTorch's meta "
        "device, without values: " +
        At(own_).why_invalid);
  }
}

const harness::Measurement& ProblemShapes::At(const ops::Sizes& sizes) {
  ops::Problem problem{.output_count = 0};
  for (const std::string& name : names_) problem.sizes[name] = sizes.at(name);
  if (!measured_.contains(problem.sizes))
    measured_[problem.sizes] = worker_->Measure(problem, DeviceKind::kCpu);
  return measured_.at(problem.sizes);
}

bool ProblemShapes::Lower(const std::vector<std::string>& group, int64_t wanted,
                          ops::Sizes& sizes) {
  const int64_t own = own_.at(group[0]);
  for (const int64_t value : Candidates(wanted, own)) {
    if (value >= own) break;
    ops::Sizes tried = sizes;
    for (const std::string& name : group) tried[name] = value;
    if (!Accepts(tried)) continue;
    sizes = tried;
    return true;
  }
  return false;
}

ops::Sizes ProblemShapes::Near(const ops::Sizes& wanted) {
  ops::Sizes sizes = own_;
  for (const std::string& name : movable_) sizes[name] = std::min(wanted.at(name), own_.at(name));
  if (Accepts(sizes)) return sizes;
  sizes = own_;
  // Sizes that cannot move alone may have to stay equal, as the widths around a residual do.
  std::map<int64_t, std::vector<std::string>> stuck;
  for (const std::string& name : movable_) {
    if (!Lower({name}, wanted.at(name), sizes)) stuck[own_.at(name)].push_back(name);
  }
  for (const auto& [own, group] : stuck) {
    int64_t largest = 1;
    for (const std::string& name : group) largest = std::max(largest, wanted.at(name));
    if (group.size() > 1) Lower(group, largest, sizes);
  }
  return sizes;
}

}  // namespace heddle::check
