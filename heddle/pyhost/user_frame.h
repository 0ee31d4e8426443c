#pragma once

// The rule for which frame of a Python stack is the user's. python/heddle/_frames.py applies the
// same rule to live frames, and frame_origins.txt holds the cases on which both are tested.

#include <cstdint>
#include <string_view>

#include "heddle/pyhost/stacks.h"

namespace heddle::pyhost {

enum class Origin : uint8_t {
  kUser,
  kLibrary,  // An installed package, or code that torch.compile has written.
  kRuntime,  // Python's standard library, PyTorch, heddle, and code that has no file.
};

// Goes by the path alone, so that it also serves for a stack from another host.
Origin OriginOf(std::string_view file);

// Whether the file is part of heddle's Python package or is no file at all, such as "<string>".
// Stacks are shown without such frames.
bool IsInternal(std::string_view file);

// The frame that a report points to: the innermost one of the user's, or failing that the innermost
// one of a library's. Null if the stack has neither.
const Frame* FindUserFrame(const Stack& stack);

}  // namespace heddle::pyhost
