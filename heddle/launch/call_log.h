#pragma once

#include <map>

#include "heddle/job/job_state.h"
#include "heddle/launch/launch.h"
#include "heddle/report/perfetto.h"

namespace heddle::launch {

// The calls that ranks have finished, for the summary and the trace.
class CallLog {
 public:
  static constexpr size_t kMostSpans = 1'000'000;

  explicit CallLog(bool keeps_spans) : keeps_spans_(keeps_spans) {}

  struct Measurement {
    int64_t bytes;      // Of the rank's inputs.
    double start, end;  // In seconds, from the call to its result.
  };
  void Add(const job::Call& call, const Measurement& measured);

  // The most bytes first.
  std::vector<Report::Collective> Summary() const;
  std::string Trace() const { return ToPerfetto(spans_); }
  bool is_trace_full() const { return spans_.size() >= kMostSpans; }

 private:
  struct Total {
    int64_t calls = 0;
    int64_t bytes = 0;
    double seconds = 0;
  };

  bool keeps_spans_;
  std::map<std::pair<std::string, std::string>, std::map<int, Total>> totals_;
  std::vector<TraceSpan> spans_;
  std::map<int, std::vector<double>> tracks_busy_until_;
};

}  // namespace heddle::launch
