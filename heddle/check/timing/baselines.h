#pragma once

#include "heddle/check/timing/timing.h"
#include "heddle/core/files.h"

namespace heddle::check {

// What a kernel's speed is set beside: heddle's own kernel, and the operation in PyTorch or the
// user's reference. Their results are not checked.
class Baselines {
 public:
  // What cannot be had is added to `not_tried`.
  Baselines(const Contestant& contestant, Progress& progress, std::vector<std::string>& not_tried);

  // Sets the fastest baseline, which is the median of that many calls, and the arithmetic.
  void Measure(const ops::Problem& problem, const ops::Inputs& inputs, int calls, Timing& timing);

 private:
  void LoadBuiltInOperation(Progress& progress);
  // Nothing if it cannot run these inputs.
  std::optional<harness::Reading> Try(const std::string& name,
                                      const std::function<harness::Outcome()>& run);
  void NoteLack(const std::string& name, std::string_view reason);

  const Contestant& contestant_;
  std::vector<std::string>& not_tried_;
  std::set<std::string> lacking_;
  std::string function_name_;
  std::unique_ptr<harness::Kernel> own_;
  ScratchFolder folder_;
  std::unique_ptr<ReferenceOperation> built_in_;
  const ReferenceOperation* forward_;  // Null if there is none on the kernel's device.
  std::unique_ptr<ReferenceOperation> backward_;
};

}  // namespace heddle::check
