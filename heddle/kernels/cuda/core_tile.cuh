#pragma once

// The product of two tiles on CUDA cores, for f32 and f64.
// Tiling: a block is 16 x 16 threads. Thread (y, x) owns rows y + 16 i and columns x + 16 j of the
//   result, so the 16 threads of a row are half a warp. The shared dim advances by kCoreStep.
// Invariants: sums run in index order. Elements beyond an operand's edge are loaded as zeros.

#include <cstdint>

namespace heddle::cuda {

inline constexpr int kCoreSide = 16;
inline constexpr int kCoreThreads = kCoreSide * kCoreSide;
inline constexpr int kCoreStep = 8;

__device__ inline int CoreRow(int i) { return threadIdx.x / kCoreSide + kCoreSide * i; }
__device__ inline int CoreColumn(int j) { return threadIdx.x % kCoreSide + kCoreSide * j; }

// An operand: `lines` rows of the left one or columns of the right one, along the shared dim.
template <typename T>
struct Lines {
  const T* data;
  int64_t lines, line_stride, depth_stride;
};

template <typename T, int kLines>
struct Stage {
  T values[kCoreStep][kLines + 1];  // The pad spreads a line over the banks.

  __device__ void Load(const Lines<T>& from, int64_t first, int64_t depth) {
    // Neighbouring threads follow whichever direction is contiguous.
    const bool along_depth = from.depth_stride == 1;
    for (int i = threadIdx.x; i < kCoreStep * kLines; i += kCoreThreads) {
      const int line = along_depth ? i / kCoreStep : i % kLines;
      const int step = along_depth ? i % kCoreStep : i / kLines;
      const bool inside = line < from.lines && first + step < depth;
      values[step][line] =
          inside ? from.data[line * from.line_stride + (first + step) * from.depth_stride] : 0;
    }
  }
};

// sums += left x right. Every thread of the block must call it. It begins with a barrier, so an
// operand may be shared memory that was just written; it ends with its operands fully read.
template <typename T, int kRows, int kColumns>
__device__ void MultiplyTiles(const Lines<T>& left, const Lines<T>& right, int64_t depth,
                              T (&sums)[kRows][kColumns], void* scratch) {
  auto& left_stage = *static_cast<Stage<T, kRows * kCoreSide>*>(scratch);
  auto& right_stage = *reinterpret_cast<Stage<T, kColumns * kCoreSide>*>(&left_stage + 1);
  for (int64_t first = 0; first < depth; first += kCoreStep) {
    __syncthreads();
    left_stage.Load(left, first, depth);
    right_stage.Load(right, first, depth);
    __syncthreads();
#pragma unroll 2
    for (int step = 0; step < kCoreStep; ++step) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
#pragma unroll
        for (int j = 0; j < kColumns; ++j) {
          sums[i][j] +=
              left_stage.values[step][CoreRow(i)] * right_stage.values[step][CoreColumn(j)];
        }
      }
    }
  }
}

// Elements of scratch that MultiplyTiles needs.
constexpr int CoreScratch(int rows, int columns) {
  return kCoreStep * ((rows + columns) * kCoreSide + 2);
}

}  // namespace heddle::cuda
