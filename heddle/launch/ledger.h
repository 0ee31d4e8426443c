#pragma once

#include <map>

#include "heddle/launch/launch.h"
#include "heddle/report/perfetto.h"

namespace heddle::launch {

// The calls that ranks have finished, for the summary and the trace.
class Ledger {
 public:
  static constexpr size_t kMostSpans = 1'000'000;

  explicit Ledger(bool keeps_spans) : keeps_spans_(keeps_spans) {}

  struct Line {
    int rank;
    std::string operation, description, site;
    int64_t bytes;
    double start, end;
  };
  void Add(const Line& line);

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
