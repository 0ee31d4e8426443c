#pragma once

#include <optional>
#include <vector>

#include "heddle/check/bench.h"

namespace heddle::check {

enum class Symptom : uint8_t { kAborted, kUnwritten, kWrong, kTrespass };

bool Shows(const TrialResult& result, Symptom symptom);

// Experiments on a kernel without a mesh, starting from one trial that it failed.
class Lab final : public Experiments {
 public:
  Lab(const Call& call, Kernel& kernel, Device& device, Trial failing);

  const Call& call() const { return call_; }
  const Operation& operation() const { return *call_.operation; }
  bool on_gpu() const { return on_gpu_; }
  Kernel& kernel() const { return kernel_; }
  // Experiments start from this trial. It may be changed.
  Trial& base() { return base_; }

  // The sizes, flags aside, that experiments may change. With `pinned_too` these include those that
  // --shape pins: the kernel is only asked to show a pattern there, and is not blamed for failing.
  std::vector<std::string> MovableSizes(bool pinned_too) const;

  // The base with other sizes and new inputs. Nothing if the call's rules forbid those sizes, or
  // if they would be slow.
  std::optional<Trial> At(const Sizes& changes) const;

  // The result holds the tensors. Nothing once too many runs have crashed.
  std::optional<TrialResult> Run(const std::optional<Trial>& trial);
  bool Shows(const std::optional<Trial>& trial, Symptom symptom);
  // It returns, and every element that it writes is right.
  bool IsRight(const std::optional<Trial>& trial);

  // Lowers each size while the symptom stays. With `telling`, sizes stay above 1 and apart from one
  // another, so that mixed-up strides and offsets still show.
  Trial Shrink(Symptom symptom, bool telling);

  const std::string& kind() const override { return base_.inputs; }
  std::optional<Seen> Try(const std::string& kind, const Sizes& changes) override;

 private:
  const Call& call_;
  Kernel& kernel_;
  Bench bench_;
  Trial base_;
  bool on_gpu_;
  int aborts_left_;
};

// Which elements of two outputs differ by more than `tolerance`; NaN equals NaN.
std::vector<bool> Differences(const Tensor& a, const Tensor& b, const Tensor& tolerance);
bool Any(const std::vector<bool>& flags);

}  // namespace heddle::check
