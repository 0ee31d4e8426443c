#pragma once

#include "heddle/kernels/backend.h"

namespace heddle::cuda {

void RunTransfers(const LogicalGpu& gpu, TransferPlan plan);
void Map(const LogicalGpu& gpu, const MapParams& params);
void RandomNormal(const LogicalGpu& gpu, void* out, DType dtype, int64_t count, uint64_t seed);
void Reduce(const LogicalGpu& gpu, const ReduceParams& params);
void Normalise(const LogicalGpu& gpu, const NormaliseParams& params);

// For f32 and f64.
void MatmulOnCudaCores(const LogicalGpu& gpu, const MatmulParams& params);
void AttentionOnCudaCores(const LogicalGpu& gpu, const AttentionParams& params);

// For f16 and bf16.
void MatmulOnTensorCores(const LogicalGpu& gpu, const MatmulParams& params);
void AttentionOnTensorCores(const LogicalGpu& gpu, const AttentionParams& params);

}  // namespace heddle::cuda
