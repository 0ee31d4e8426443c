// c = a b, or activation(a b) * (a b_up), in f16 or bf16 on tensor cores.
// Tiling: a block multiplies 128 rows of a by two panels of 64 columns: neighbouring panels of b,
//   or the same panel of b and of b_up, so that a is loaded once for both. Each of its 8 warps owns
//   64 rows and 16 columns of either panel. k advances by 64 through 3 stages of 32 KiB.
// Requires (the front end sees to it): the rows of a, b and b_up are aligned to 16 bytes.
// Invariants: a stage is refilled only after every warp has read it. Edge tiles load zeros and
//   mask their stores. Sums are fp32 in a fixed order, so reruns match bit for bit.

#include "heddle/kernels/cuda/kernels.h"
#include "heddle/kernels/cuda/launch.cuh"
#include "heddle/kernels/cuda/mma.cuh"
#include "heddle/kernels/scalar_math.h"

namespace heddle::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kRows = 128;
constexpr int kPanel = 64;
constexpr int kDepth = 64;
constexpr int kStages = 3;
constexpr int kStrips = 4;
// Blocks that run together cover this many row tiles, so that what they read stays in the L2 cache.
constexpr int kBand = 16;

using LeftTile = SharedTile<kRows, kDepth>;
using PanelTile = SharedTile<kPanel, kDepth>;
static_assert(kPanel == kDepth, "a panel is stored as [n, k] or [k, n] in the same tile");
constexpr int kStageBytes = LeftTile::kBytes + 2 * PanelTile::kBytes;

__host__ __device__ int ColumnsOfBlock(const MatmulParams& p) {
  return p.b_up != nullptr ? kPanel : 2 * kPanel;
}

// Out of line, or the epilogue would hold every activation 32 times.
__device__ __noinline__ float Activate(UnaryOp activation, float x) { return Apply(activation, x); }

template <typename T>
__device__ void StorePair(const MatmulParams& p, int64_t row, int64_t column, float first,
                          float second) {
  if (row >= p.m || column >= p.n) return;
  T* to = static_cast<T*>(p.c) + row * p.c_pitch + column;
  if (column + 1 < p.n && reinterpret_cast<uintptr_t>(to) % 4 == 0) {
    *reinterpret_cast<uint32_t*>(to) = Pack<T>(first, second);
    return;
  }
  to[0] = T(first);
  if (column + 1 < p.n) to[1] = T(second);
}

template <typename T, bool kTransposed>
__global__ void __launch_bounds__(kThreads, 2)
    MatmulKernel(const __grid_constant__ MatmulParams p) {
  const bool gated = p.b_up != nullptr;
  const int64_t across = CeilDiv(p.n, ColumnsOfBlock(p));
  const int64_t band = blockIdx.x / (kBand * across);
  const int64_t in_band = blockIdx.x % (kBand * across);
  const int64_t band_height = min(int64_t{kBand}, CeilDiv(p.m, kRows) - band * kBand);
  const int64_t row = (band * kBand + in_band % band_height) * kRows;
  const int64_t column = in_band / band_height * ColumnsOfBlock(p);
  const int warp_row = threadIdx.x / 128 * kStrips * 16;
  const int warp_column = threadIdx.x / 32 % 4 * 16;

  const auto left_of = [](int stage) { return LeftTile{SharedBase() + stage * kStageBytes}; };
  const auto panel_of = [&](int stage, int panel) {
    return PanelTile{left_of(stage).address + LeftTile::kBytes + panel * PanelTile::kBytes};
  };
  const auto start_stage = [&](int stage, int64_t k) {
    if (k < p.k) {
      left_of(stage).template StartLoad<kThreads>(static_cast<const T*>(p.a) + row * p.a_pitch + k,
                                                  p.a_pitch, p.m - row, p.k - k);
#pragma unroll
      for (int panel = 0; panel < 2; ++panel) {
        const T* b = static_cast<const T*>(gated && panel == 1 ? p.b_up : p.b);
        const int64_t first = column + (gated ? 0 : panel * kPanel);
        const int64_t width = p.n - first;
        const int64_t n = width > 0 ? first : 0;  // A panel of zeros still needs a valid address.
        panel_of(stage, panel)
            .template StartLoad<kThreads>(
                kTransposed ? b + n * p.b_pitch + k : b + k * p.b_pitch + n, p.b_pitch,
                kTransposed ? width : p.k - k, kTransposed ? p.k - k : width);
      }
    }
    CommitCopies();  // Even if empty, so that groups keep count of stages.
  };

  float sums[kStrips][2][2][4] = {};  // By strip, panel, and fragment of 8 columns.
  for (int stage = 0; stage < kStages - 1; ++stage) start_stage(stage, stage * kDepth);
  int stage = 0;
  for (int64_t k = 0; k < p.k; k += kDepth, stage = (stage + 1) % kStages) {
    AwaitCopies<kStages - 2>();
    __syncthreads();
    start_stage((stage + kStages - 1) % kStages, k + (kStages - 1) * kDepth);
#pragma unroll
    for (int d = 0; d < kDepth; d += 16) {
      uint32_t b[2][4];
#pragma unroll
      for (int panel = 0; panel < 2; ++panel) {
        if constexpr (kTransposed) {
          panel_of(stage, panel).LoadRightTransposed(b[panel], warp_column, d);
        } else {
          panel_of(stage, panel).LoadRight(b[panel], warp_column, d);
        }
      }
#pragma unroll
      for (int s = 0; s < kStrips; ++s) {
        uint32_t a[4];
        left_of(stage).LoadLeft(a, warp_row + s * 16, d);
#pragma unroll
        for (int i = 0; i < 4; ++i)
          Mma<T>(sums[s][i / 2][i % 2], a, b[i / 2][i % 2 * 2], b[i / 2][i % 2 * 2 + 1]);
      }
    }
  }

#pragma unroll
  for (int s = 0; s < kStrips; ++s) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int fragment = i / 2;
      const int half = i % 2;
      const int64_t out_row = row + warp_row + s * 16 + half * 8 + Lane() / 4;
      const int64_t out_column = column + warp_column + fragment * 8 + Lane() % 4 * 2;
      float* first = sums[s][0][fragment] + 2 * half;
      const float* second = sums[s][1][fragment] + 2 * half;
      if (gated) {
        first[0] = Activate(p.activation, first[0]) * second[0];
        first[1] = Activate(p.activation, first[1]) * second[1];
      } else {
        StorePair<T>(p, out_row, out_column + kPanel, second[0], second[1]);
      }
      StorePair<T>(p, out_row, out_column, first[0], first[1]);
    }
  }
}

template <typename T>
auto* KernelFor(const MatmulParams& p) {
  return p.b_transposed ? MatmulKernel<T, true> : MatmulKernel<T, false>;
}

}  // namespace

void MatmulOnTensorCores(const LogicalGpu& gpu, const MatmulParams& p) {
  Launch(gpu, p.dtype == DType::kF16 ? KernelFor<Half>(p) : KernelFor<BFloat16>(p),
         {CeilDiv(p.m, kRows) * CeilDiv(p.n, ColumnsOfBlock(p)), kThreads, kStages * kStageBytes},
         p);
}

}  // namespace heddle::cuda
