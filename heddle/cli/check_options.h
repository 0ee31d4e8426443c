#pragma once

#include "heddle/check/options.h"
#include "heddle/cli/command.h"

namespace heddle::cli {

// The flags that describe a kernel and how to check it.
std::vector<Option> KernelOptions(CheckOptions& options);

}  // namespace heddle::cli
