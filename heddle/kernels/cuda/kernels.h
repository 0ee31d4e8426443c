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

// The same on sm_90 alone. Attention returns false for sizes that it does not take. The tiled
// product needs the rows of c to be aligned too.
inline constexpr int kMostStreamedRows = 128;
bool AttentionOnHopper(const LogicalGpu& gpu, const AttentionParams& params);
void StreamedProductOnHopper(const LogicalGpu& gpu, const MatmulParams& params);
void TiledProductOnHopper(const LogicalGpu& gpu, const MatmulParams& params);

// For a plain product with aligned rows. False if cuBLASLt is missing, or has no kernel for it.
bool MatmulByCublas(const LogicalGpu& gpu, const MatmulParams& params);

}  // namespace heddle::cuda
