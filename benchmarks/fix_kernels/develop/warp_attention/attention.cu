// Attention on [batch, seq, heads, dim] with dim <= 128. A warp owns a query, and the block's
// warps share tiles of 32 keys and values. Each lane scores one key of the tile.
#include <cuda_runtime.h>
#include <math.h>

constexpr int WARPS = 4;
constexpr int TILE = 32;
constexpr int MAX_DIM = 128;
constexpr int PER_LANE = MAX_DIM / 32;
constexpr unsigned FULL_MASK = 0xffffffff;

__global__ void attentionKernel(const float* Q, const float* K, const float* V, float* O,
                                int seqLen, int numHeads, int headDim, float scale, bool causal) {
  __shared__ float sQ[WARPS][MAX_DIM];
  __shared__ float sK[TILE][MAX_DIM + 1];
  __shared__ float sV[TILE][MAX_DIM];

  const int lane = threadIdx.x;
  const int warp = threadIdx.y;
  const int qIdx = blockIdx.x * WARPS + warp;
  const size_t rowStride = (size_t)numHeads * headDim;
  const size_t base = blockIdx.z * rowStride * seqLen + blockIdx.y * headDim;

  for (int d = lane; d < headDim; d += 32) {
    sQ[warp][d] = qIdx < seqLen ? Q[base + qIdx * rowStride + d] : 0.0f;
  }

  float runMax = -INFINITY;
  float runSum = 0.0f;
  float acc[PER_LANE] = {};

  const int numTiles = (seqLen + TILE - 1) / TILE;
  for (int tile = 0; tile < numTiles; ++tile) {
    for (int j = warp; j < TILE; j += WARPS) {
      const int row = tile * TILE + j;
      for (int d = lane; d < headDim; d += 32) {
        sK[j][d] = row < seqLen ? K[base + row * rowStride + d] : 0.0f;
        sV[j][d] = row < seqLen ? V[base + row * rowStride + d] : 0.0f;
      }
    }
    __syncthreads();

    const int kIdx = tile * TILE + lane;
    float dot = 0.0f;
    for (int d = 0; d < headDim; ++d) dot += sQ[warp][d] * sK[lane][d];
    const bool visible = kIdx < seqLen && (!causal || kIdx <= qIdx);
    const float score = visible ? dot * scale : -INFINITY;

    float newMax = fmaxf(runMax, score);
    for (int step = 16; step > 0; step >>= 1) {
      newMax = fmaxf(newMax, __shfl_xor_sync(FULL_MASK, newMax, step));
    }
    const float p = expf(score - newMax);
    const float alpha = expf(runMax - newMax);
    runMax = newMax;

    runSum *= alpha;
    for (int i = 0; i < PER_LANE; ++i) acc[i] *= alpha;
    for (int j = 0; j < TILE; ++j) {
      const float pj = __shfl_sync(FULL_MASK, p, j);
      runSum += pj;
      for (int i = 0; i < PER_LANE; ++i) {
        const int d = i * 32 + lane;
        if (d < headDim) acc[i] += pj * sV[j][d];
      }
    }
    __syncthreads();
  }

  if (qIdx >= seqLen) return;
  for (int i = 0; i < PER_LANE; ++i) {
    const int d = i * 32 + lane;
    if (d < headDim) O[base + qIdx * rowStride + d] = acc[i] / runSum;
  }
}

extern "C" void mha(const float* q, const float* k, const float* v, float* out, int batch, int seq,
                    int heads, int dim, bool causal) {
  const dim3 grid((seq + WARPS - 1) / WARPS, heads, batch);
  const dim3 block(32, WARPS);
  const float scale = 1.0f / sqrtf((float)dim);
  attentionKernel<<<grid, block>>>(q, k, v, out, seq, heads, dim, scale, causal);
}
