#pragma once

// Whether a job fits a cluster's GPUs, and how long its step is. See docs/forecast.md.

#include <optional>
#include <string>
#include <vector>

#include "heddle/forecast/links.h"
#include "heddle/forecast/memory.h"
#include "heddle/forecast/observe.h"
#include "heddle/report/perfetto.h"
#include "heddle/report/style.h"

namespace heddle::forecast {

struct StepTime {
  struct Share {
    std::string operation;
    std::string site;  // Of a call.
    double seconds = 0;
  };

  double low = 0;
  double high = 0;
  // With fast links, the step is the sum of these three.
  double compute = 0;  // Of the busiest rank.
  double bubble = 0;
  double exposed = 0;
  std::vector<Share> exposed_calls;  // The longest first, as are these.
  std::vector<Share> operators;      // Only a dry run knows them.
};

// For one size of the job.
struct Forecast {
  struct Rank {
    Trace trace;
    double compute_seconds = 0;
  };

  Cluster cluster;
  bool is_measured = false;
  std::optional<std::string> untested;  // With a reason here, all that follows is empty.
  std::vector<Rank> ranks;
  size_t fullest = 0;
  bool fits = false;
  Peak peak;
  StepTime step;
  std::vector<TraceSpan> spans;
  std::vector<std::string> notes;

  const Trace& fullest_rank() const { return ranks[fullest].trace; }
};

struct Report {
  std::vector<Forecast> forecasts;  // The last one is the verdict.
  LinkRange links;
  std::string script;
};

// Reads no file and no clock.
Forecast Judge(const Cluster& cluster, Observation observation, const LinkRange& links);

// Runs the script, confined. Throws UsageError if it cannot start.
Report Run(const Options& options, Progress& progress = Progress::Silent());

std::string ToText(const Report& report, const Style& style = Style());
std::string ToJson(const Report& report);
std::string ToHtml(const Report& report);

}  // namespace heddle::forecast
