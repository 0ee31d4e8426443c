#pragma once

#include <vector>

#include "heddle/comm/board/call.h"
#include "heddle/device/logical_gpu.h"

namespace heddle::comm {

// Reduces `count` elements of each term, in order, into `result`, which may be one of them. Blocks.
void Fold(const LogicalGpu& gpu, FoldOp op, DType dtype, std::vector<std::byte*> terms,
          std::byte* result, int64_t count);

}  // namespace heddle::comm
