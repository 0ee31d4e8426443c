#include "heddle/launch/ledger.h"

#include <fmt/format.h>

#include <algorithm>

namespace heddle::launch {

void Ledger::Add(const Line& line) {
  Total& total = totals_[{line.operation, line.site}][line.rank];
  ++total.calls;
  total.bytes += line.bytes;
  total.seconds += line.end - line.start;
  if (!keeps_spans_ || is_trace_full()) return;
  // Calls in flight together overlap without nesting, which one track cannot show.
  std::vector<double>& tracks = tracks_busy_until_[line.rank];
  auto track =
      std::find_if(tracks.begin(), tracks.end(), [&](double until) { return until <= line.start; });
  if (track == tracks.end()) track = tracks.insert(track, 0);
  *track = line.end;
  const auto number = track - tracks.begin();
  spans_.push_back({.category = "collective",
                    .name = line.operation,
                    .detail = line.description + ", at " + line.site,
                    .track = number == 0 ? fmt::format("rank {}", line.rank)
                                         : fmt::format("rank {}, call {}", line.rank, number + 1),
                    .order = line.rank,
                    .start = line.start,
                    .end = line.end});
}

std::vector<Report::Collective> Ledger::Summary() const {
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
