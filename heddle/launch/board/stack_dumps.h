#pragma once

// Every rank has Python's faulthandler write its stacks to a file, on a crash and on StackSignal.
// That works even while the interpreter is stuck in native code.

#include <optional>
#include <string>

#include "heddle/pyhost/stacks.h"

namespace heddle::launch {

int StackSignal();

// Of the threads that a process has left in `file`, the one that runs the user's code, with the
// main thread preferred. Empty if the file is.
pyhost::Stack ReadStackDump(const std::string& file);

// Has a live process write `file` anew, and reads it. Nothing if it does not answer in a moment.
std::optional<pyhost::Stack> RequestStackDump(int pid, const std::string& file);

}  // namespace heddle::launch
