#pragma once

#include <vector>

#include "heddle/check/request.h"

namespace heddle::check {

// The shapes at which a kernel is timed. All are one rank's.
class TimedShapes {
 public:
  // `signature` must outlive it.
  TimedShapes(const ops::Signature& signature, const Request& request, const Device& device);

  // From small sizes to those that real models have, in steps of some times the work. A slow kernel
  // stays on a lower rung.
  std::vector<ops::Sizes> Ladder() const;

  // `main` with each flag set that the kernel takes, such as `causal`.
  std::vector<ops::Sizes> Modes(const ops::Sizes& main) const;

  // `main` with other values of one size, in rising order and with `main` itself. Round values come
  // with the next one that the call allows. It is empty if the size is not free.
  std::vector<ops::Sizes> Series(const ops::Sizes& main, const ops::SizeSpec& size) const;

 private:
  bool IsFree(const ops::SizeSpec& size) const;
  ops::Sizes Realistic() const;
  std::optional<ops::Sizes> LocalSizes(const ops::Sizes& wanted) const;
  double LargestTensor(const ops::Sizes& sizes) const;
  // In units of the most that is timed, and with whether that fits in memory.
  double LoadOf(const ops::Sizes& sizes) const;

  const ops::Signature& signature_;
  const ops::OperationSpec& spec_;
  const Request& request_;
  const Device& device_;
};

// How many times as much there is to do at `larger`, by its arithmetic or by its elements.
double Growth(const ops::Signature& signature, const ops::Sizes& smaller, const ops::Sizes& larger);

}  // namespace heddle::check
