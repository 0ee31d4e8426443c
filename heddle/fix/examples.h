#pragma once

#include <deque>
#include <map>

#include "heddle/fix/loader.h"

namespace heddle::fix {

// The trials that a verdict has found wrong, with no other fault allowed for, the smallest first.
std::vector<Example> FailingExamples(const check::Verdict& verdict, Device& device);

// All that candidates are screened on. The list only grows, and an example keeps its address.
class Examples {
 public:
  // Adds to the `failing` ones as much of the sweep as is quick. `original` is the unedited text.
  Examples(const check::Checker& checker, const check::Verdict& verdict,
           std::vector<Example> failing, Loader& loader, const Source& original);

  // For what a full check has found wrong in a candidate.
  void Add(std::vector<Example> failing);

  const std::deque<Example>& all() const { return all_; }
  // What the unedited text has given for an example, or null if that must be run again.
  const Example::Result* ResultOfOriginal(const Example& example) const;
  // A trial that allows for all but the last fault of the verdict. An edit that passes it has
  // removed that one. Null if the verdict has one fault.
  const Example* milestone() const { return milestone_ ? &*milestone_ : nullptr; }
  // Whether the original loads from outside its tensors, which a repair is then not held to avoid.
  bool original_strays() const { return original_strays_; }

 private:
  // Returns whether it has loaded.
  bool WithOriginal(const std::function<void(harness::WorkerKernel&)>& body);
  void Keep(std::optional<Example> example, harness::WorkerKernel& original);
  void AddViews(const Example& failing, harness::WorkerKernel& original);
  void AddSmall(const Example& failing, harness::WorkerKernel& original);
  void AddSweep(const ops::Signature& signature, size_t most, harness::WorkerKernel& original);

  const check::Checker& checker_;
  Loader& loader_;
  const Source& original_;
  std::deque<Example> all_;
  std::map<const Example*, Example::Result> of_original_;
  std::optional<Example> milestone_;
  bool original_strays_ = false;
  bool has_original_returned_ = false;
};

}  // namespace heddle::fix
