#include "heddle/launch/call_log.h"

#include <fmt/format.h>

#include <algorithm>

namespace heddle::launch {

void CallLog::Add(const job::Call& call, const Measurement& measured) {
  Total& total = totals_[{call.operation, call.site}][call.rank];
  ++total.calls;
  total.bytes += measured.bytes;
  total.seconds += measured.end - measured.start;
  if (!keeps_spans_ || is_trace_full()) return;
  // Calls in flight together overlap without nesting, which one track cannot show.
  std::vector<double>& tracks = tracks_busy_until_[call.rank];
  auto track = std::find_if(tracks.begin(), tracks.end(),
                            [&](double until) { return until <= measured.start; });
  if (track == tracks.end()) track = tracks.insert(track, 0);
  *track = measured.end;
  const auto number = track - tracks.begin();
  spans_.push_back({.category = "collective",
                    .name = call.operation,
                    .detail = job::Describe(call) + ", at " + call.site,
                    .track = number == 0 ? fmt::format("rank {}", call.rank)
                                         : fmt::format("rank {}, call {}", call.rank, number + 1),
                    .order = call.rank,
                    .start = measured.start,
                    .end = measured.end});
}

std::vector<Report::Collective> CallLog::Summary() const {
  std::vector<Report::Collective> rows;
  for (const auto& [key, by_rank] : totals_) {
    Report::Collective row{key.first, key.second};
    for (const auto& [rank, total] : by_rank) {
      row.ranks.push_back(rank);
      row.calls = std::max(row.calls, total.calls);
      row.bytes += total.bytes;
      row.seconds = std::max(row.seconds, total.seconds);
    }
    rows.push_back(std::move(row));
  }
  std::stable_sort(rows.begin(), rows.end(),
                   [](const auto& a, const auto& b) { return a.bytes > b.bytes; });
  return rows;
}

}  // namespace heddle::launch
