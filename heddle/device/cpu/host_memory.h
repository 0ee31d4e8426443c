#pragma once

#include <cstdint>

namespace heddle {

// Null once the total would exceed the machine's memory: Linux would grant it, and later kill the
// process without a word.
void* AllocateHostMemory(int64_t bytes);
void FreeHostMemory(void* data, int64_t bytes) noexcept;

}  // namespace heddle
