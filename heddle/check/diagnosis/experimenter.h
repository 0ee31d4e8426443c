#pragma once

#include <optional>
#include <vector>

#include "heddle/check/trial_runner.h"

namespace heddle::check {

enum class ShrinkGoal : uint8_t {
  kSmallest,
  // Sizes stay above 1 and apart from one another, so that mixed-up strides and offsets still show.
  kRevealing,
};

// Experiments on a kernel without a mesh, starting from one trial that it failed.
class Experimenter final : public ops::Experiments {
 public:
  Experimenter(const ops::Signature& signature, harness::Kernel& kernel, Device& device,
               Trial failing);

  const ops::Signature& signature() const { return signature_; }
  const ops::Operation& operation() const { return *signature_.operation; }
  bool on_gpu() const { return on_gpu_; }
  harness::Kernel& kernel() const { return kernel_; }
  // Experiments start from this trial. It may be changed.
  Trial& base() { return base_; }

  // The sizes, flags aside, that experiments may change. With `pinned_too` these include those that
  // --shape pins: the kernel is only asked to show a pattern there, and is not blamed for failing.
  std::vector<std::string> MovableSizes(bool pinned_too) const;

  // Whether the size lies along an axis that kernels cut into tiles.
  bool IsTiled(const std::string& size) const;

  // The base with other sizes and new inputs. Nothing if the call's rules forbid those sizes, or
  // if they would be slow.
  std::optional<Trial> At(const ops::Sizes& changes) const;

  // The result holds the tensors. Nothing once too many runs have crashed.
  std::optional<TrialResult> Run(const std::optional<Trial>& trial);
  bool Shows(const std::optional<Trial>& trial, Symptom symptom);
  // It returns, and every element that it writes is right.
  bool IsRight(const std::optional<Trial>& trial);

  // Lowers each size while the symptom stays.
  Trial Shrink(Symptom symptom, ShrinkGoal goal);

  const std::string& kind() const override { return base_.inputs; }
  std::optional<Seen> Try(const std::string& kind, const ops::Sizes& changes) override;

 private:
  const ops::Signature& signature_;
  harness::Kernel& kernel_;
  TrialRunner runner_;
  Trial base_;
  bool on_gpu_;
  int aborts_left_;
};

}  // namespace heddle::check
