// Attention in f32, and in f64 as the GPU's reference, with an online softmax.
// Tiling: a block owns 64 queries of one head and 128 dims of their output, and walks the keys 64
//   at a time. For a larger dim, blocks along y each compute the logits again.
// Invariants: the 16 threads of a row hold the same maximum and sum. While a row has seen no key
//   its maximum is -inf, and 0 stands in for it, so that no inf - inf arises.

#include "heddle/kernels/cuda/core_tile.cuh"
#include "heddle/kernels/cuda/kernels.h"
#include "heddle/kernels/cuda/launch.cuh"

namespace heddle::cuda {
namespace {

constexpr int kOwnedRows = 4;
constexpr int kOwnedKeys = 4;
constexpr int kOwnedDims = 8;
constexpr int kQueries = kOwnedRows * kCoreSide;
constexpr int kKeys = kOwnedKeys * kCoreSide;
constexpr int kDims = kOwnedDims * kCoreSide;

template <typename T, typename Combine>
__device__ T AcrossRow(T value, Combine combine) {
  for (int distance = kCoreSide / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(~0U, value, distance));
  }
  return value;
}

template <typename T>
__global__ void __launch_bounds__(kCoreThreads)
    AttentionKernel(const __grid_constant__ AttentionParams p) {
  __shared__ T scratch[CoreScratch(kOwnedRows, kOwnedDims)];
  __shared__ T weights[kQueries][kKeys + 1];
  const int64_t tiles = CeilDiv(p.seq, kQueries);
  const int64_t first = blockIdx.x % tiles * kQueries;
  const int64_t head = blockIdx.x / tiles % p.heads;
  const int64_t batch = blockIdx.x / tiles / p.heads;
  const int64_t first_dim = int64_t{blockIdx.y} * kDims;

  T out[kOwnedRows][kOwnedDims] = {};
  T sum[kOwnedRows] = {};
  T largest[kOwnedRows];
  for (T& value : largest) value = -INFINITY;

  const int64_t last_key = p.KeysSeenBy(first + kQueries - 1);
  for (int64_t key = 0; key < last_key; key += kKeys) {
    T logits[kOwnedRows][kOwnedKeys] = {};
    MultiplyTiles<T>({p.q.Row<T>(batch, first, head), p.seq - first, p.q.token_stride, 1},
                     {p.k.Row<T>(batch, key, p.KvHead(head)), last_key - key, p.k.token_stride, 1},
                     p.dim, logits, scratch);
#pragma unroll
    for (int i = 0; i < kOwnedRows; ++i) {
      const int64_t seen = p.KeysSeenBy(first + CoreRow(i)) - key;
      T top = largest[i];
#pragma unroll
      for (int j = 0; j < kOwnedKeys; ++j) {
        logits[i][j] = CoreColumn(j) < seen ? logits[i][j] * static_cast<T>(p.scale) : -INFINITY;
        top = max(top, logits[i][j]);
      }
      top = AcrossRow(top, [](T a, T b) { return max(a, b); });
      const T base = top == -INFINITY ? 0 : top;
      const T rescale = exp(largest[i] - base);
      T added = 0;
#pragma unroll
      for (int j = 0; j < kOwnedKeys; ++j) {
        const T weight = exp(logits[i][j] - base);
        weights[CoreRow(i)][CoreColumn(j)] = weight;
        added += weight;
      }
      largest[i] = top;
      sum[i] = sum[i] * rescale + AcrossRow(added, [](T a, T b) { return a + b; });
      for (T& value : out[i]) value *= rescale;
    }
    MultiplyTiles<T>({&weights[0][0], kQueries, kKeys + 1, 1},
                     {p.v.Row<T>(batch, key, p.KvHead(head)) + first_dim, p.dim - first_dim, 1,
                      p.v.token_stride},
                     min(int64_t{kKeys}, last_key - key), out, scratch);
  }

#pragma unroll
  for (int i = 0; i < kOwnedRows; ++i) {
    const int64_t token = first + CoreRow(i);
    if (token >= p.seq) continue;
#pragma unroll
    for (int j = 0; j < kOwnedDims; ++j) {
      const int64_t dim = first_dim + CoreColumn(j);
      if (dim < p.dim) p.out.Row<T>(batch, token, head)[dim] = sum[i] == 0 ? 0 : out[i][j] / sum[i];
    }
    if (p.log_sum_exp != nullptr && first_dim + CoreColumn(0) == 0 && sum[i] != 0) {
      p.log_sum_exp[(batch * p.seq + token) * p.heads + head] = largest[i] + log(sum[i]);
    }
  }
}

}  // namespace

void AttentionOnCudaCores(const LogicalGpu& gpu, const AttentionParams& p) {
  Launch(gpu, p.dtype == DType::kF64 ? AttentionKernel<double> : AttentionKernel<float>,
         {.blocks = p.batch * p.heads * CeilDiv(p.seq, kQueries),
          .threads = kCoreThreads,
          .blocks_y = static_cast<int>(CeilDiv(p.dim, kDims))},
         p);
}

}  // namespace heddle::cuda
