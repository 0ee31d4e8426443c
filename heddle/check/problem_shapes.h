#pragma once

#include <memory>

#include "heddle/harness/python_kernel.h"

namespace heddle::check {

// The shapes that a problem of KernelBench has at other sizes than its own. Nothing is known of the
// sizes that it accepts, such as channels that its groups divide, so they are found by asking.
class ProblemShapes {
 public:
  // `shape` is --shape, whose pins replace the problem's own values. Throws UsageError.
  ProblemShapes(std::shared_ptr<harness::PythonKernel> worker, const std::vector<ops::Term>& shape);

  // Those that can be swept, in the file's order.
  const std::vector<std::string>& names() const { return names_; }
  const ops::Sizes& own() const { return own_; }

  // Other sizes than `names` are ignored.
  const harness::Measurement& At(const ops::Sizes& sizes);

  // Sizes that the problem accepts, each the nearest at or above the `wanted` one that was found.
  ops::Sizes Near(const ops::Sizes& wanted);

 private:
  bool Accepts(const ops::Sizes& sizes) { return At(sizes).why_invalid.empty(); }
  // Moves the sizes of `group` together, towards `wanted`. Returns whether they have moved.
  bool Lower(const std::vector<std::string>& group, int64_t wanted, ops::Sizes& sizes);

  std::shared_ptr<harness::PythonKernel> worker_;
  std::vector<std::string> names_;
  std::vector<std::string> movable_;
  ops::Sizes own_;
  std::map<ops::Sizes, harness::Measurement> measured_;
};

}  // namespace heddle::check
