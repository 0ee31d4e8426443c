#pragma once

// Float64 on the CPU, written to be plainly right. It shares no code with the fast kernels, so that
// a fault there cannot hide in both a kernel and its judge. The calls return when the work is done.

#include "heddle/kernels/backend.h"

namespace heddle::reference {

void Matmul(const MatmulParams& params);
void Attention(const AttentionParams& params);

}  // namespace heddle::reference
