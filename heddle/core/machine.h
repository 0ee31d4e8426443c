#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace heddle {

// The cores that this process may run on, or $HEDDLE_THREADS.
int UsableCores();

// How many times longer work takes just now than on an idle machine. It computes for 0.2 s to see.
double MeasureSlowdown();

// Physical memory, or the limit of this process's control group if that is lower.
int64_t UsableMemory();

// The memory that a process and its descendants hold, apart from what files back.
int64_t ResidentMemory(int pid);

// False for a process that has died, even if nobody has collected it yet.
bool IsAlive(int pid);

std::string ProcessorName();
std::string HostName();

// The same for all processes under one running kernel, whatever their containers call the host.
std::string BootId();

// The process first, and each parent before its children.
std::vector<int> WithDescendants(int pid);

}  // namespace heddle
