#pragma once

#include <functional>

#include "heddle/harness/kernel.h"

namespace heddle::harness {

// Times one call with cold caches: by the GPU's own clock, or on the CPU by the host's.
// python/heddle/_check/meters.py does the same for a Python function.
class Stopwatch {
 public:
  // Before each call a GPU is kept busy with this many flushes, about 2 ms on an H100. The host
  // gets ahead of it, so the time to launch the call's kernels does not count.
  static constexpr int kFlushesOfLead = 24;

  // More than the largest cache holds.
  static int64_t BytesToFlush(DeviceKind device);

  // On the CPU, `gpu` is LogicalGpu::Host().
  explicit Stopwatch(const LogicalGpu& gpu);

  const LogicalGpu& gpu() const { return flushed_.gpu(); }

  // `load` puts the inputs in place, on the stream of gpu(). It comes after the lead, so a stream
  // that does not wait for that one finds those of the call before.
  Reading Time(const std::function<void()>& call, const std::function<void()>& load = {}) const;

 private:
  void Flush() const;

  Tensor flushed_;
};

}  // namespace heddle::harness
