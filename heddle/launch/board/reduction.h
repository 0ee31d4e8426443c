#pragma once

#include <vector>

#include "heddle/device/logical_gpu.h"
#include "heddle/launch/board/call_arguments.h"

namespace heddle::launch {

// Reduces `count` elements of each term, in order, into `result`, which may be one of them. Blocks.
void ReduceBuffers(const LogicalGpu& gpu, Reduction reduction, DType dtype,
                   std::vector<std::byte*> terms, std::byte* result, int64_t count);

}  // namespace heddle::launch
