// Attention in f16 or bf16 on tensor cores, with an online softmax.
// Tiling: a block of 4 warps owns a tile of queries of one head, each warp `kStrips` strips of 16.
//   Keys advance by 64. V is fetched during the product with K, and the next K during that with V.
// Requires (the front end sees to it): rows aligned to 16 bytes, dim <= kDim, and a positive scale.
// Invariants: logits, maxima and sums are fp32, in base 2. The 4 lanes of a row share its maximum,
//   and each keeps part of its sum. While a row has seen no key its maximum is -inf, and 0 stands
//   in for it. Dims and keys beyond the edge are loaded as zeros. Reruns match bit for bit.

#include "heddle/kernels/cuda/kernels.h"
#include "heddle/kernels/cuda/launch.cuh"
#include "heddle/kernels/cuda/mma.cuh"

namespace heddle::cuda {
namespace {

constexpr int kThreads = 128;

template <int kDim>
struct Tiling {
  // Two strips halve the reads of K and V from shared memory, but at dim 256 registers run out.
  static constexpr int kStrips = kDim <= 128 ? 2 : 1;
  static constexpr int kQueries = kThreads / 32 * kStrips * 16;
  static constexpr int kKeys = kDim <= 128 ? 64 : 32;
  using QueryTile = SharedTile<kQueries, kDim>;
  using KeyTile = SharedTile<kKeys, kDim>;
  static constexpr int kSharedBytes = QueryTile::kBytes + 2 * KeyTile::kBytes;
};

// The softmax and the output of one strip. `half` is 0 for a lane's upper row and 1 for its lower.
template <int kDim, int kKeys>
struct Strip {
  float logits[kKeys / 8][4];
  float out[kDim / 8][4] = {};
  float largest[2] = {-INFINITY, -INFINITY};
  float sum[2] = {};

  __device__ void Mask(int half, int keys_seen) {
#pragma unroll
    for (int n = 0; n < kKeys / 8; ++n) {
#pragma unroll
      for (int e = 0; e < 2; ++e) {
        if (n * 8 + Lane() % 4 * 2 + e >= keys_seen) logits[n][2 * half + e] = -INFINITY;
      }
    }
  }

  // Turns the row's logits into weights, and rescales what was summed under the old maximum.
  __device__ void Exponentiate(int half, float scale) {
    float top = -INFINITY;
#pragma unroll
    for (auto& fragment : logits)
      top = fmaxf(top, fmaxf(fragment[2 * half], fragment[2 * half + 1]));
    top = fmaxf(top, __shfl_xor_sync(~0U, top, 1));
    top = fmaxf(top, __shfl_xor_sync(~0U, top, 2));
    top = fmaxf(top * scale, largest[half]);
    const float base = top == -INFINITY ? 0 : top;
    const float rescale = FastExp2(largest[half] - base);
    largest[half] = top;
    sum[half] *= rescale;
#pragma unroll
    for (int e = 2 * half; e < 2 * half + 2; ++e) {
#pragma unroll
      for (auto& fragment : logits)
        sum[half] += fragment[e] = FastExp2(fmaf(fragment[e], scale, -base));
#pragma unroll
      for (auto& fragment : out) fragment[e] *= rescale;
    }
  }

  // `row` is null beyond the last query.
  template <typename T>
  __device__ void Store(int half, T* row, int64_t dim) {
    float total = sum[half] + __shfl_xor_sync(~0U, sum[half], 1);
    total += __shfl_xor_sync(~0U, total, 2);
    const float factor = total == 0 ? 0 : 1 / total;
#pragma unroll
    for (int n = 0; n < kDim / 8; ++n) {
      if (row == nullptr || n * 8 >= dim) break;
      reinterpret_cast<uint32_t*>(row + n * 8)[Lane() % 4] =
          Pack<T>(out[n][2 * half] * factor, out[n][2 * half + 1] * factor);
    }
  }
};

template <typename T, int kDim>
__global__ void __launch_bounds__(kThreads, 2)
    AttentionKernel(const __grid_constant__ AttentionParams p) {
  using Tiles = Tiling<kDim>;
  constexpr int kStrips = Tiles::kStrips;
  constexpr int kKeys = Tiles::kKeys;
  const typename Tiles::QueryTile queries{SharedBase()};
  const typename Tiles::KeyTile keys{queries.address + queries.kBytes};
  const typename Tiles::KeyTile values{keys.address + keys.kBytes};

  // Late queries go first: under a causal mask they have the most work.
  const int64_t tiles = CeilDiv(p.seq, Tiles::kQueries);
  const int64_t first = (tiles - 1 - blockIdx.x % tiles) * Tiles::kQueries;
  const int64_t head = blockIdx.x / tiles % p.heads;
  const int64_t batch = blockIdx.x / tiles / p.heads;
  const int warp_row = threadIdx.x / 32 * kStrips * 16;
  const auto token_of = [&](int strip, int half) {
    return first + warp_row + strip * 16 + half * 8 + Lane() / 4;
  };
  const float scale = p.scale * 1.4426950408889634;

  // Counted from the current block of keys: those that any of the queries sees, and that all see.
  int64_t keys_left = p.KeysSeenBy(first + Tiles::kQueries - 1);
  const int64_t last_key = keys_left;
  const int64_t not_seen_by_all = keys_left - p.KeysSeenBy(first);
  const T* k = p.k.Row<T>(batch, 0, p.KvHead(head));
  const T* v = p.v.Row<T>(batch, 0, p.KvHead(head));

  Strip<kDim, kKeys> strips[kStrips];
  if (keys_left > 0) {
    queries.template StartLoad<kThreads>(p.q.Row<T>(batch, first, head), p.q.token_stride,
                                         p.seq - first, p.dim);
    keys.template StartLoad<kThreads>(k, p.k.token_stride, keys_left, p.dim);
    CommitCopies();
  }
  for (; keys_left > 0; keys_left -= kKeys) {
    AwaitCopies<0>();
    __syncthreads();  // K is here, and every warp is done with V.
    values.template StartLoad<kThreads>(v, p.v.token_stride, keys_left, p.dim);
    CommitCopies();
    v += kKeys * p.v.token_stride;

#pragma unroll
    for (auto& strip : strips) memset(strip.logits, 0, sizeof(strip.logits));
#pragma unroll
    for (int d = 0; d < kDim; d += 16) {
      uint32_t a[kStrips][4];
#pragma unroll
      for (int s = 0; s < kStrips; ++s) queries.LoadLeft(a[s], warp_row + s * 16, d);
#pragma unroll
      for (int n = 0; n < kKeys / 8; n += 2) {
        uint32_t b[4];
        keys.LoadRightTransposed(b, n * 8, d);
#pragma unroll
        for (int s = 0; s < kStrips; ++s) {
          Mma<T>(strips[s].logits[n], a[s], b[0], b[1]);
          Mma<T>(strips[s].logits[n + 1], a[s], b[2], b[3]);
        }
      }
    }

    AwaitCopies<0>();
    __syncthreads();  // V is here, and every warp is done with K.
    if (keys_left > kKeys) {
      k += kKeys * p.k.token_stride;
      keys.template StartLoad<kThreads>(k, p.k.token_stride, keys_left - kKeys, p.dim);
      CommitCopies();
    }

    if (keys_left - not_seen_by_all < kKeys) {
#pragma unroll
      for (int row = 0; row < 2 * kStrips; ++row) {
        const int64_t seen = p.KeysSeenBy(token_of(row / 2, row % 2)) - (last_key - keys_left);
        strips[row / 2].Mask(row % 2, min(seen, int64_t{kKeys}));
      }
    }
#pragma unroll
    for (int row = 0; row < 2 * kStrips; ++row) strips[row / 2].Exponentiate(row % 2, scale);

#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      // Two accumulator fragments side by side are laid out as one left operand.
      uint32_t a[kStrips][4];
#pragma unroll
      for (int s = 0; s < kStrips; ++s) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float* weights = strips[s].logits[key / 8 + i / 2] + i % 2 * 2;
          a[s][i] = Pack<T>(weights[0], weights[1]);
        }
      }
#pragma unroll
      for (int n = 0; n < kDim / 8; n += 2) {
        uint32_t b[4];
        values.LoadRight(b, n * 8, key);
#pragma unroll
        for (int s = 0; s < kStrips; ++s) {
          Mma<T>(strips[s].out[n], a[s], b[0], b[1]);
          Mma<T>(strips[s].out[n + 1], a[s], b[2], b[3]);
        }
      }
    }
  }

#pragma unroll
  for (int row = 0; row < 2 * kStrips; ++row) {
    const int64_t token = token_of(row / 2, row % 2);
    strips[row / 2].Store(row % 2, token < p.seq ? p.out.Row<T>(batch, token, head) : nullptr,
                          p.dim);
  }
}

template <int kDim>
void LaunchFor(const LogicalGpu& gpu, const AttentionParams& p) {
  using Tiles = Tiling<kDim>;
  Launch(gpu,
         p.dtype == DType::kF16 ? AttentionKernel<Half, kDim> : AttentionKernel<BFloat16, kDim>,
         {p.batch * p.heads * CeilDiv(p.seq, Tiles::kQueries), kThreads, Tiles::kSharedBytes}, p);
}

}  // namespace

void AttentionOnTensorCores(const LogicalGpu& gpu, const AttentionParams& p) {
  (p.dim <= 64    ? LaunchFor<64>
   : p.dim <= 128 ? LaunchFor<128>
                  : LaunchFor<kTensorCoreMaxDim>)(gpu, p);
}

}  // namespace heddle::cuda
