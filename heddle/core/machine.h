#pragma once

#include <cstdint>
#include <string>

namespace heddle {

// The cores that this process may run on, or $HEDDLE_THREADS.
int UsableCores();

// Physical memory, or the limit of this process's control group if that is lower.
int64_t UsableMemory();

// The memory that a process and its descendants hold, apart from what files back.
int64_t ResidentMemory(int pid);

std::string ProcessorName();

}  // namespace heddle
