#pragma once

// What the logical GPUs of this process did and when, by their own streams' clocks.

#include <span>
#include <string_view>
#include <vector>

#include "heddle/device/logical_gpu.h"
#include "heddle/report/perfetto.h"

namespace heddle::timeline {

// Throws UsageError if it is on already.
void Start();
void Stop() noexcept;
bool IsOn();

// Blocks until the work so far is done. Times are the system clock's, so hosts can be compared.
std::vector<TraceSpan> Spans();

// Covers what is enqueued on `gpus` during its life. It does nothing while the timeline is off.
class Interval {
 public:
  Interval(std::span<const LogicalGpu> gpus, std::string_view category, std::string_view name,
           std::string_view detail = {});
  Interval(const Interval&) = delete;
  Interval& operator=(const Interval&) = delete;
  ~Interval();

  struct Entry {
    LogicalGpu gpu;
    TraceSpan span;
    EventPtr start;
    EventPtr end;
  };

 private:
  std::vector<Entry> entries_;
};

}  // namespace heddle::timeline
