#pragma once

// The folder of --save.

#include "heddle/check/trial.h"

namespace heddle::check {

// Throws UsageError unless the folder is new or empty.
void RequireFreshFolder(const Path& folder);

// Writes the inputs, the actual and the expected output and the tolerance, in the kernel's own
// layout, and a reproducer if the kernel can give one.
void SaveTrial(const ops::Signature& signature, const Path& folder, harness::Kernel& kernel,
               Device& device, Trial trial);

}  // namespace heddle::check
