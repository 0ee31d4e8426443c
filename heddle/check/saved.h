#pragma once

// Tensors that go to and come from the user's files, in the kernel's own layout.

#include "heddle/check/investigation.h"

namespace heddle::check {

// Reads `options.inputs`, and pins the call's sizes to theirs. Returns the file's `out`, if it has
// one, in the operation's layout.
std::optional<Tensor> AdoptInputs(const CheckOptions& options, Call& call);

// The type of the file's first input, where the user has stated none.
std::string DTypeOfInputs(const CheckOptions& options);

// Throws UsageError unless the folder is new or empty.
void RequireFreshFolder(const Path& folder);

// Writes inputs.safetensors, actual.safetensors, expected.safetensors and a reproducer.
void SaveTrial(const Call& call, const CheckOptions& options, Kernel& kernel, Device& device,
               Trial trial);

}  // namespace heddle::check
