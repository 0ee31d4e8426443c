// Public.
#pragma once

#include "heddle/core/call_site.h"
#include "heddle/core/path.h"

namespace heddle {

// While one lives, heddle notes when each rank's stream runs a task, a collective or an operation
// on DTensors. Making a second throws UsageError.
class Trace {
 public:
  Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  // Waits for the work so far, and writes a file for ui.perfetto.dev with a track for each rank.
  // Every process calls it, and the first writes.
  void Save(const Path& file, CallSite site = CallSite::Here()) const;
};

}  // namespace heddle
