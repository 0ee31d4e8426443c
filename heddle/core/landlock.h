#pragma once

#include <vector>

#include "heddle/core/descriptor.h"
#include "heddle/core/path.h"

namespace heddle {

// A ruleset under which only `writable` and the devices can be changed. Throws Error if the kernel
// has no Landlock.
Descriptor NewLandlockRuleset(const std::vector<Path>& writable);

// For good, and for all children too. It does not allocate.
bool EnterLandlock(int ruleset) noexcept;

}  // namespace heddle
