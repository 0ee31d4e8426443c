#pragma once

// The CPU's kernels. The calls return when the work is done; backend.cc puts them on streams.

#include "heddle/kernels/backend.h"

namespace heddle::cpu {

void RunTransfers(const TransferPlan& plan);
void Map(const MapParams& params);
void RandomNormal(void* out, DType dtype, int64_t count, uint64_t seed);
void Reduce(const ReduceParams& params);
void Normalise(const NormaliseParams& params);

// These two are for f32.
void Matmul(const MatmulParams& params);
void Attention(const AttentionParams& params);

}  // namespace heddle::cpu
