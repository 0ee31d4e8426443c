#pragma once

#include <filesystem>

#include "heddle/core/call_site.h"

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
  void Save(const std::filesystem::path& file, CallSite site = CallSite::Here()) const;
};

}  // namespace heddle
