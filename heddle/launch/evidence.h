#pragma once

#include <optional>
#include <string>

#include "heddle/launch/launch.h"

namespace heddle::launch {

// What a job was seen to do. That it found no fault means something only with these.
struct Evidence {
  bool has_joined = false;             // A rank has used a process group.
  bool has_compared_replicas = false;  // `--check drift` had values from two ranks.
  bool has_recorded = false;           // A module's result is in the recording.
};

// Report::untested for a job that has ended as `report` says.
std::optional<std::string> WhyUntested(const Options& options, const Report& report,
                                       const Evidence& evidence);

}  // namespace heddle::launch
