// Products with many rows, where the tensor cores are the limit.
// Tiling: a block stays on its multiprocessor, and takes tiles of 128 rows by two pairs of panels;
//   each of two consumer warpgroups owns 64 rows. k advances by 64 through 4 stages of 48 KiB. The
//   two blocks of a cluster have the same panels, and each fetches half of them for both. Where the
//   last wave would leave half the GPU idle, its tiles are cut in two.
// Requires (the launcher checks): rows of a, b and c aligned to 16 bytes.
// Invariants: a stage is refilled only after every warp of both blocks has read it. Edge tiles load
//   zeros and mask their stores. Sums are fp32 in a fixed order, so reruns match bit for bit.

#include "heddle/core/sizes.h"
#include "heddle/kernels/cuda/hopper/products.cuh"
#include "heddle/kernels/cuda/kernels.h"

namespace heddle::cuda {
namespace {

constexpr int kThreads = 3 * kWarpgroup;
constexpr int kRows = 128;
constexpr int kStages = 4;
constexpr int kCluster = 2;
constexpr int kLeftBytes = kRows * kSlabRowBytes;
constexpr int kStageBytes = kLeftBytes + 4 * kPanelBytes;
// Clusters that run together cover this many tiles down, so that what they read stays in L2.
constexpr int kBand = 8;

struct Tile {
  int row, pair;
  bool is_narrow;  // It has one pair.
};

template <typename Visitor>
__device__ __forceinline__ void ForEachTile(const ProductParams& p, Visitor visit) {
  const int down = (p.m + kCluster * kRows - 1) / (kCluster * kRows);
  const int across = (p.n + 2 * p.columns_of_pair() - 1) / (2 * p.columns_of_pair());
  const int clusters = gridDim.x / kCluster;
  const int last_wave = down * across % clusters;
  const int wide = down * across - (2 * last_wave <= clusters ? last_wave : 0);
  for (int unit = blockIdx.x / kCluster; unit < 2 * down * across - wide; unit += clusters) {
    const int index = unit < wide ? unit : wide + (unit - wide) / 2;
    const int band = index / (kBand * across);
    const int in_band = index % (kBand * across);
    const int height = min(kBand, down - band * kBand);
    visit(Tile{
        ((band * kBand + in_band % height) * kCluster + static_cast<int>(blockIdx.x) % kCluster) *
            kRows,
        2 * (in_band / height) + (unit < wide ? 0 : (unit - wide) % 2), unit >= wide});
  }
}

// Stores 64 columns, whose sums begin at `kFirst`.
template <typename T, int kFirst, typename Finisher>
__device__ __forceinline__ void StorePanel(const ProductParams& p, int row, int column,
                                           Finisher finish) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    uint32_t pairs[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int at = kFirst + 4 * (i % 2 * 4 + j) + i / 2 * 2;
      pairs[j] = Pack<T>(finish(at), finish(at + 1));
    }
    const uint4 fragment = GatherFragment(pairs);
    const int own_row = row + i / 2 * 8;
    const int own_column = column + (i % 2 * 4 + Lane() % 4) * 8;
    if (own_row < p.m && own_column < p.n)
      *reinterpret_cast<uint4*>(static_cast<T*>(p.c) + own_row * p.c_pitch + own_column) = fragment;
  }
}

template <typename T, int kFirst, int kCount>
__device__ __forceinline__ void StorePair(const ProductParams& p, const float (&sums)[kCount],
                                          int row, int pair) {
  if (!p.is_gated) {
    StorePanel<T, kFirst>(p, row, p.ColumnOf(pair, 0), [&](int at) { return sums[at]; });
    StorePanel<T, kFirst + 32>(p, row, p.ColumnOf(pair, 1), [&](int at) { return sums[at]; });
  } else if (p.activation == UnaryOp::kSilu) {
    StorePanel<T, kFirst>(p, row, p.ColumnOf(pair, 0),
                          [&](int at) { return FastSilu(sums[at]) * sums[at + 32]; });
  } else {
    StorePanel<T, kFirst>(p, row, p.ColumnOf(pair, 0),
                          [&](int at) { return Activate(p.activation, sums[at]) * sums[at + 32]; });
  }
}

template <typename T, bool kTransposed, int kPairs>
__device__ __forceinline__ void Consume(const ProductParams& p, const Tile& tile, uint32_t buffers,
                                        Ring& ring, int own) {
  float sums[kPairs * 64];
  const auto release = [](Barrier empty) {
    if (Lane() < kCluster) empty.ArriveInBlock(Lane());
  };
  Barrier before{};
#pragma unroll 1
  for (int step = 0; step < p.steps; ++step, ring.Advance()) {
    const uint32_t stage = buffers + ring.stage * kStageBytes;
    ring.AwaitFull();
    BeginProducts();
#pragma unroll
    for (int k = 0; k < kPanel; k += 16) {
      Multiply<T, kPairs * 128>(sums, Operand<true>{stage + own * kLeftBytes / 2, kLeftBytes},
                                Operand<kTransposed>{stage + kLeftBytes, kPanelBytes}, k,
                                step > 0 || k > 0);
    }
    CommitProducts();
    AwaitProducts<1>();
    if (step > 0) release(before);
    before = ring.empty();
  }
  AwaitProducts<0>();
  Pin(sums);
  release(before);
  const int row = tile.row + own * 64 + threadIdx.x / 32 % 4 * 16 + Lane() / 4;
  StorePair<T, 0>(p, sums, row, tile.pair);
  if constexpr (kPairs == 2) StorePair<T, 64>(p, sums, row, tile.pair + 1);
}

template <typename T, bool kTransposed>
__global__ void __launch_bounds__(kThreads, 1)
    TiledProductKernel(const __grid_constant__ ProductParams p) {
  const uint32_t buffers = AlignedSharedBase();
  Ring ring{buffers + kStages * kStageBytes, kStages};
  if (threadIdx.x == 0) ring.Init(kCluster * 8);
  __syncwarp();
  SyncCluster();
  AwaitEarlierKernels();
  if (const int warpgroup = Warpgroup(); warpgroup == 0) {
    ShrinkRegistersTo<40>();
    if (threadIdx.x != 0) return;
    const int side = blockIdx.x % kCluster;
    ForEachTile(p, [&](const Tile& tile) {
      const int pairs = tile.is_narrow ? 1 : 2;
      for (int k = 0; k < p.steps * kPanel; k += kPanel, ring.Advance()) {
        const uint32_t stage = buffers + ring.stage * kStageBytes;
        ring.BeginFilling(kLeftBytes + 2 * pairs * kPanelBytes);
        LoadBox(stage, p.a, ring.full(), k, tile.row);
        for (int pair = 0; pair < pairs; ++pair) {
          const int column = p.ColumnOf(tile.pair + pair, side);
          LoadBoxForPair(stage + kLeftBytes + (2 * pair + side) * kPanelBytes, p.b[side],
                         ring.full(), kTransposed ? k : column, kTransposed ? column : k);
        }
      }
    });
    // The other block's last arrivals need this one's shared memory.
    for (int stage = 0; stage < kStages; ++stage, ring.Advance())
      ring.empty().Await(ring.parity ^ 1);
  } else {
    GrowRegistersTo<232>();
    ForEachTile(p, [&](const Tile& tile) {
      if (tile.is_narrow) {
        Consume<T, kTransposed, 1>(p, tile, buffers, ring, warpgroup - 1);
      } else {
        Consume<T, kTransposed, 2>(p, tile, buffers, ring, warpgroup - 1);
      }
    });
  }
}

template <typename T>
const void* KernelFor(const MatmulParams& p) {
  return reinterpret_cast<const void*>(p.b_transposed ? TiledProductKernel<T, true>
                                                      : TiledProductKernel<T, false>);
}

}  // namespace

void TiledProductOnHopper(const LogicalGpu& gpu, const MatmulParams& matmul) {
  const ProductParams p(matmul, kRows);
  const int64_t narrow_tiles =
      CeilDiv(p.m, kCluster * kRows) * 2 * CeilDiv(p.n, 2 * p.columns_of_pair());
  const int clusters = std::min<int64_t>(gpu.device().info().processors / kCluster, narrow_tiles);
  LaunchEarly(gpu,
              matmul.dtype == DType::kF16 ? KernelFor<Half>(matmul) : KernelFor<BFloat16>(matmul),
              {clusters * kCluster, kThreads,
               kSlabAlignment + kStages * (kStageBytes + Ring::kBytesOfStage), kCluster},
              &p);
}

}  // namespace heddle::cuda
