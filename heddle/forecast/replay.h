#pragma once

// Plays the ranks' steps together, each on its own streams, with modelled calls between them.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "heddle/forecast/links.h"
#include "heddle/forecast/trace.h"
#include "heddle/report/perfetto.h"

namespace heddle::forecast {

struct Conditions {
  const Gpu* gpu = nullptr;
  int ranks_per_node = 1;
  std::optional<Links> links;  // Without them, calls take no time.
  double slowdown = 1;         // Of all work.
  // Of the host's modelled time. 0 for measured work, which holds the host's delays already.
  double host_share = 0;
  bool keeps_spans = false;
};

struct Replayed {
  struct Rank {
    // The seconds that the stream with the most work has waited, by operation and site.
    std::map<std::pair<std::string, std::string>, double> exposed;
    double call_seconds = 0;
  };

  double seconds = 0;
  std::vector<Rank> ranks;
  std::vector<TraceSpan> spans;
};

// A rank that is not among `traces` is taken to be ready for each call when these are.
Replayed Replay(const std::vector<const Trace*>& traces, const Conditions& conditions);

}  // namespace heddle::forecast
