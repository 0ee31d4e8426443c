// Attention in f16 or bf16 on Hopper.
// Tiling: a block stays on its multiprocessor and takes one tile of queries after another. One
//   thread fetches by TMA; each consumer warpgroup owns 64 queries, and walks the keys from the
//   last block, so that masks come first. While it begins the softmax of one block, its product
//   with the V of the block before is in flight. Warpgroups take turns at starting products, so
//   that one's softmax falls beside another's products.
// Schedule: under a causal mask a unit of work is a long tile and the matching short one, so all
//   units are equal. With few tiles the keys are split too, and a second kernel joins the parts.
// Requires (the launcher checks): rows aligned to 16 bytes, dim <= kDim, sizes below 2^31.
// Invariants: logits and sums are fp32, in base 2. A row's base is within kSlack of its largest
//   logit, or -inf while it has seen no key. Every tile has a block, if only a masked one. Nothing
//   depends on timing, so reruns match bit for bit.

#include "heddle/kernels/cuda/hopper/host.h"
#include "heddle/kernels/cuda/hopper/wgmma.cuh"
#include "heddle/kernels/cuda/kernels.h"
#include "heddle/kernels/cuda/launch.cuh"
#include "heddle/kernels/cuda/workspace.h"

namespace heddle::cuda {
namespace {

// Weights may reach 2^kSlack before a row is rescaled, which then seldom happens.
constexpr float kSlack = 6;

template <int kDimOfTile, int kGroups, int kKeysOfBlock>
struct Tiling {
  static constexpr int kDim = kDimOfTile;
  static constexpr int kConsumers = kGroups;
  static constexpr int kKeys = kKeysOfBlock;
  static constexpr int kQueries = 64 * kConsumers;
  static constexpr int kStages = kDim == 64 ? 3 : 2;
  static constexpr int kThreads = (kConsumers + 1) * kWarpgroup;
  static constexpr int kQueryBytes = kQueries * kDim * 2;
  static constexpr int kKeyBytes = kKeys * kDim * 2;
  static constexpr int kBufferBytes = kQueryBytes + 2 * kStages * kKeyBytes;
  static constexpr int kSharedBytes =
      kSlabAlignment + kBufferBytes + (1 + 2 * kStages) * Ring::kBytesOfStage;
  static_assert(kSharedBytes <= 227 << 10 && kKeys % 16 == 0);
};

struct Params {
  CUtensorMap q, k, v;
  AttentionParams::Operand out;
  int batch, seq, kv_seq, heads, group, dim;
  int seen_by_first;  // Query i sees this many keys plus i, up to kv_seq.
  float scale;
  int tiles, units_of_head, units;
  bool pairs;
  int splits, keys_of_split;
  // With splits: [batch, seq, heads, split] rows of dim results, and their log-sums.
  float *parts, *log_sums;

  __device__ int KeysSeenBy(int token) const { return max(0, min(seen_by_first + token, kv_seq)); }
};

struct Tile {
  int batch, head, first, split;
  int first_key, blocks;
};

template <typename Tiles, typename Visitor>
__device__ __forceinline__ void ForEachTile(const Params& p, Visitor visit) {
  for (int unit = blockIdx.x; unit < p.units; unit += gridDim.x) {
    const int place = unit % p.units_of_head;
    const int head = unit / p.units_of_head;
    const int late = p.tiles - 1 - place / p.splits;
#pragma unroll 1
    for (int index = late;; index = p.tiles - 1 - late) {
      Tile tile{head / p.heads, head % p.heads, index * Tiles::kQueries, place % p.splits};
      tile.first_key = tile.split * p.keys_of_split;
      const int keys =
          min(p.KeysSeenBy(tile.first + Tiles::kQueries - 1) - tile.first_key, p.keys_of_split);
      tile.blocks = max(1, (keys + Tiles::kKeys - 1) / Tiles::kKeys);
      visit(tile);
      if (!p.pairs || index == p.tiles - 1 - late) break;
    }
  }
}

template <typename Tiles>
struct Buffers {
  uint32_t queries = AlignedSharedBase();
  Ring q{queries + Tiles::kBufferBytes, 1};
  Ring k{q.barriers + Ring::kBytesOfStage, Tiles::kStages};
  Ring v{k.barriers + Tiles::kStages * Ring::kBytesOfStage, Tiles::kStages};

  __device__ uint32_t keys() const {
    return queries + Tiles::kQueryBytes + k.stage * Tiles::kKeyBytes;
  }
  __device__ uint32_t values() const {
    return queries + Tiles::kQueryBytes + (Tiles::kStages + v.stage) * Tiles::kKeyBytes;
  }
};

template <typename Tiles>
__device__ __forceinline__ void Produce(const Params& p, Buffers<Tiles> buffers) {
  ForEachTile<Tiles>(p, [&](const Tile& tile) {
    const auto load = [&](Ring& ring, uint32_t to, const CUtensorMap& map, int rows, int token,
                          int head) {
      ring.BeginFilling(rows * Tiles::kDim * 2);
#pragma unroll
      for (int d = 0; d < Tiles::kDim; d += kSlabColumns)
        LoadBox(to + d * rows * 2, map, ring.full(), d, token, head, tile.batch);
      ring.Advance();
    };
    const int kv_head = tile.head / p.group;
    int key = tile.first_key + (tile.blocks - 1) * Tiles::kKeys;
    load(buffers.k, buffers.keys(), p.k, Tiles::kKeys, key, kv_head);
    load(buffers.q, buffers.queries, p.q, Tiles::kQueries, tile.first, tile.head);
    for (; key >= tile.first_key; key -= Tiles::kKeys) {
      if (key > tile.first_key)
        load(buffers.k, buffers.keys(), p.k, Tiles::kKeys, key - Tiles::kKeys, kv_head);
      load(buffers.v, buffers.values(), p.v, Tiles::kKeys, key, kv_head);
    }
  });
}

// A thread's share of two rows. Element i of an array is in row i / 2 % 2.
template <typename T, typename Tiles>
struct Rows {
  float logits[Tiles::kKeys / 2];
  uint32_t weights[Tiles::kKeys / 16][4];
  float out[Tiles::kDim / 2];
  float base[2] = {-INFINITY, -INFINITY};
  float sum[2] = {};
  float rescale[2];
  bool has_risen;

  // With `= {}` the compiler writes a loop, and then keeps all of this in local memory.
  __device__ __forceinline__ Rows() {
#pragma unroll
    for (int i = 0; i < Tiles::kDim / 2; ++i) out[i] = 0;
  }

  __device__ __forceinline__ void Mask(int row, int keys_seen) {
    const int limit = keys_seen - Lane() % 4 * 2;
#pragma unroll
    for (int i = 0; i < Tiles::kKeys / 2; ++i) {
      if (i / 2 % 2 == row && i / 4 * 8 + i % 2 >= limit) logits[i] = -INFINITY;
    }
  }

  __device__ __forceinline__ void Exponentiate(float scale) {
    float top[4] = {logits[0], logits[1], logits[2], logits[3]};
#pragma unroll
    for (int i = 4; i < Tiles::kKeys / 2; ++i) top[i % 4] = fmaxf(top[i % 4], logits[i]);
    float shift[2];
    has_risen = false;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float largest = fmaxf(top[2 * row], top[2 * row + 1]);
      largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, 1));
      largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, 2)) * scale;
      const bool rises = largest > base[row] + kSlack;
      rescale[row] = rises ? FastExp2(base[row] - largest) : 1;
      base[row] = rises ? largest : base[row];
      shift[row] = base[row] == -INFINITY ? 0 : -base[row];
      sum[row] *= rescale[row];
      has_risen |= rises;
    }
#pragma unroll
    for (int i = 0; i < Tiles::kKeys / 2; ++i) {
      logits[i] = FastExp2(fmaf(logits[i], scale, shift[i / 2 % 2]));
      sum[i / 2 % 2] += logits[i];
    }
  }

  // Once the product with the old weights has ended.
  __device__ __forceinline__ void TakeWeights() {
#pragma unroll
    for (int i = 0; i < Tiles::kKeys / 4; ++i)
      weights[i / 4][i % 4] = Pack<T>(logits[2 * i], logits[2 * i + 1]);
  }

  __device__ __forceinline__ void Rescale() {
    if (!__any_sync(~0U, has_risen)) return;
#pragma unroll
    for (int i = 0; i < Tiles::kDim / 2; ++i) out[i] *= rescale[i / 2 % 2];
  }

  __device__ __forceinline__ void Store(const Params& p, const Tile& tile, int row, int token) {
    float total = sum[row] + __shfl_xor_sync(~0U, sum[row], 1);
    total += __shfl_xor_sync(~0U, total, 2);
    const float factor = total == 0 ? 0 : __fdividef(1, total);
    if (p.splits > 1) {
      if (token >= p.seq) return;
      const int64_t part =
          ((int64_t{tile.batch} * p.seq + token) * p.heads + tile.head) * p.splits + tile.split;
      p.log_sums[part] = base[row] + __log2f(total);
      float2* to = reinterpret_cast<float2*>(p.parts + part * p.dim) + Lane() % 4;
#pragma unroll
      for (int n = 0; n < Tiles::kDim / 8; ++n) {
        if (n * 8 < p.dim)
          to[4 * n] = {out[4 * n + 2 * row] * factor, out[4 * n + 2 * row + 1] * factor};
      }
      return;
    }
    uint4* to = reinterpret_cast<uint4*>(p.out.Row<T>(tile.batch, token, tile.head)) + Lane() % 4;
#pragma unroll
    for (int n = 0; n < Tiles::kDim / 8; n += 4) {
      uint32_t pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        pairs[i] =
            Pack<T>(out[4 * (n + i) + 2 * row] * factor, out[4 * (n + i) + 2 * row + 1] * factor);
      const uint4 fragment = GatherFragment(pairs);
      if (token < p.seq && (n + Lane() % 4) * 8 < p.dim) to[n] = fragment;
    }
  }
};

template <typename T, typename Tiles>
__device__ __forceinline__ void Consume(const Params& p, Buffers<Tiles> buffers, int own) {
  constexpr int kKeys = Tiles::kKeys;
  const int next = own + 1 == Tiles::kConsumers ? 0 : own + 1;
  if (next == 0) GiveTurn(1);
  const Operand<true> queries{buffers.queries + own * 64 * kSlabRowBytes,
                              Tiles::kQueries * kSlabRowBytes};

  ForEachTile<Tiles>(p, [&](const Tile& tile) {
    Rows<T, Tiles> rows;
    const int token = tile.first + own * 64 + threadIdx.x / 32 % 4 * 16 + Lane() / 4;
    const int seen_by_all = p.KeysSeenBy(tile.first + own * 64);
    const auto start_logits = [&] {
      const Operand<true> keys{buffers.keys(), kKeys * kSlabRowBytes};
      BeginProducts();
#pragma unroll
      for (int d = 0; d < Tiles::kDim; d += 16)
        Multiply<T, kKeys>(rows.logits, queries, keys, d, d > 0);
      CommitProducts();
    };
    const auto start_output = [&] {
      const Operand<false> values{buffers.values(), kKeys * kSlabRowBytes};
      buffers.v.AwaitFull();
      Pin(rows.out);
      BeginProducts();
#pragma unroll
      for (int key = 0; key < kKeys; key += 16)
        Multiply<T, Tiles::kDim>(rows.out, rows.weights[key / 16], values, key);
      CommitProducts();
    };
    const auto softmax = [&](int key, bool may_need_mask) {
      Pin(rows.logits);
      buffers.k.Release();
      if (may_need_mask) {
        rows.Mask(0, p.KeysSeenBy(token) - key);
        rows.Mask(1, p.KeysSeenBy(token + 8) - key);
      }
      rows.Exponentiate(p.scale);
    };
    const auto finish_output = [&] {
      AwaitProducts<0>();
      Pin(rows.out);
      buffers.v.Release();
    };
    const auto step = [&](int key, bool may_need_mask) {
      buffers.k.AwaitFull();
      AwaitTurn(1 + own);
      start_logits();
      start_output();
      GiveTurn(1 + next);
      AwaitProducts<1>();
      softmax(key, may_need_mask);
      Pin(rows.logits);
      finish_output();
      rows.TakeWeights();
      rows.Rescale();
    };

    int key = tile.first_key + (tile.blocks - 1) * kKeys;
    buffers.q.AwaitFull();
    buffers.k.AwaitFull();
    start_logits();
    AwaitProducts<0>();
    softmax(key, true);
    rows.TakeWeights();
#pragma unroll 1
    for (key -= kKeys; key >= tile.first_key && key + kKeys > seen_by_all; key -= kKeys)
      step(key, true);
#pragma unroll 1
    for (; key >= tile.first_key; key -= kKeys) step(key, false);
    buffers.q.Release();
    start_output();
    finish_output();
    rows.Store(p, tile, 0, token);
    rows.Store(p, tile, 1, token + 8);
  });
}

template <typename T, typename Tiles>
__global__ void __launch_bounds__(Tiles::kThreads, 1)
    AttentionKernel(const __grid_constant__ Params p) {
  const Buffers<Tiles> buffers;
  if (threadIdx.x == 0) {
    for (const Ring& ring : {buffers.q, buffers.k, buffers.v}) ring.Init(4 * Tiles::kConsumers);
  }
  __syncthreads();
  AwaitEarlierKernels();
  if (const int warpgroup = Warpgroup(); warpgroup == 0) {
    ShrinkRegistersTo<Tiles::kConsumers == 2 ? 40 : 32>();
    if (threadIdx.x == 0) Produce(p, buffers);
  } else {
    GrowRegistersTo<Tiles::kConsumers == 2 ? 232 : 160>();
    Consume<T>(p, buffers, warpgroup - 1);
  }
}

// A block joins the parts of one row.
template <typename T>
__global__ void JoinKernel(const __grid_constant__ Params p) {
  AwaitEarlierKernels();
  const int64_t first = int64_t{blockIdx.x} * p.splits;
  float largest = -INFINITY;
  for (int split = 0; split < p.splits; ++split)
    largest = fmaxf(largest, p.log_sums[first + split]);
  float total = 0;
  float value = 0;
#pragma unroll 8
  for (int split = 0; split < p.splits; ++split) {
    const float weight = FastExp2(p.log_sums[first + split] - (largest == -INFINITY ? 0 : largest));
    total += weight;
    value += weight * p.parts[(first + split) * p.dim + threadIdx.x];
  }
  const int token = blockIdx.x / p.heads;
  p.out.Row<T>(token / p.seq, token % p.seq, blockIdx.x % p.heads)[threadIdx.x] =
      T(total == 0 ? 0 : value / total);
}

template <typename Tiles>
void LaunchFor(const LogicalGpu& gpu, const AttentionParams& a) {
  constexpr int kFewestBlocksOfSplit = 2;
  const int processors = gpu.device().info().processors;
  const auto map = [&](const AttentionParams::Operand& x, int64_t tokens, int64_t heads, int rows) {
    return MapSlabs(x.data, {a.dim, tokens, heads, a.batch},
                    {x.token_stride, x.head_stride, x.batch_stride}, rows);
  };
  Params p{map(a.q, a.seq, a.heads, Tiles::kQueries), map(a.k, a.kv_seq, a.kv_heads, Tiles::kKeys),
           map(a.v, a.kv_seq, a.kv_heads, Tiles::kKeys), a.out};
  p.batch = a.batch;
  p.seq = a.seq;
  p.kv_seq = a.kv_seq;
  p.heads = a.heads;
  p.group = a.heads / a.kv_heads;
  p.dim = a.dim;
  p.seen_by_first =
      a.causal ? std::clamp(1 + a.kv_seq - a.seq + a.causal_shift, -a.seq, a.kv_seq) : a.kv_seq;
  p.scale = a.scale * 1.4426950408889634;
  p.tiles = CeilDiv(a.seq, Tiles::kQueries);
  const int all_tiles = p.tiles * p.heads * p.batch;
  const int blocks = CeilDiv(a.kv_seq, Tiles::kKeys);
  p.pairs = a.causal && all_tiles > processors;
  const int blocks_of_split =
      std::max<int>(CeilDiv(blocks, std::max(processors / all_tiles, 1)), kFewestBlocksOfSplit);
  p.splits = CeilDiv(blocks, blocks_of_split);
  p.keys_of_split = blocks_of_split * Tiles::kKeys;
  p.units_of_head = p.pairs ? CeilDiv(p.tiles, 2) : p.tiles * p.splits;
  p.units = p.units_of_head * p.heads * p.batch;

  const int64_t rows = a.batch * a.seq * a.heads;
  const auto workspace = p.splits > 1 ? Workspace(gpu, 4 * rows * p.splits * (a.dim + 1)) : nullptr;
  p.parts = reinterpret_cast<float*>(workspace.get());
  p.log_sums = workspace ? p.parts + rows * p.splits * a.dim : nullptr;
  const bool is_half = a.dtype == DType::kF16;
  LaunchEarly(gpu,
              reinterpret_cast<const void*>(is_half ? AttentionKernel<Half, Tiles>
                                                    : AttentionKernel<BFloat16, Tiles>),
              {std::min(p.units, processors), Tiles::kThreads, Tiles::kSharedBytes}, &p);
  if (p.splits == 1) return;
  LaunchEarly(gpu, reinterpret_cast<const void*>(is_half ? JoinKernel<Half> : JoinKernel<BFloat16>),
              {static_cast<int>(rows), p.dim, 0}, &p);
}

}  // namespace

bool AttentionOnHopper(const LogicalGpu& gpu, const AttentionParams& p) {
  if (p.dim % 32 != 0 || p.dim < 64 ||
      std::max(p.batch * p.heads * CeilDiv(p.seq, 128), p.kv_seq + p.seq) >= 1 << 30)
    return false;
  (p.dim <= 64    ? LaunchFor<Tiling<64, 3, 128>>
   : p.dim <= 128 ? LaunchFor<Tiling<128, 2, 128>>
                  : LaunchFor<Tiling<256, 2, 80>>)(gpu, p);
  return true;
}

}  // namespace heddle::cuda
