#pragma once

#include <cstdint>
#include <string>

namespace heddle {

// The cores that this process may run on, or $HEDDLE_THREADS.
int UsableCores();

// Physical memory, or the limit of this process's control group if that is lower.
int64_t UsableMemory();

std::string ProcessorName();

}  // namespace heddle
