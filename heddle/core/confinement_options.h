// Public.
#pragma once

#include <vector>

#include "heddle/core/path.h"

namespace heddle {

// Where code that heddle has mutated may write; docs/safety.md explains it.
struct ConfinementOptions {
  std::vector<Path> writable;  // Files and folders whose writes are real.
  bool unconfined = false;     // Run with the caller's full rights.
};

}  // namespace heddle
