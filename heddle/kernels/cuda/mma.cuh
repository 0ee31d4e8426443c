#pragma once

// The tensor-core instructions of sm_80 and later, for 16-bit elements.
//
// An accumulator fragment is 16 x 8: lane l holds columns 2 (l % 4) and the next, of row l / 4 in
// elements 0 and 1 and of row l / 4 + 8 in elements 2 and 3.

#include <cstdint>
#include <type_traits>

#include "heddle/core/float16.h"

namespace heddle::cuda {

__device__ inline int Lane() { return threadIdx.x % 32; }

// sums += a (16 x 16) x b (16 x 8).
template <typename T>
__device__ inline void Mma(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define HEDDLE_MMA(type)                                                     \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, Half>) {
    HEDDLE_MMA("f16");
  } else {
    HEDDLE_MMA("bf16");
  }
#undef HEDDLE_MMA
}

// Rounds two floats to neighbouring elements of T.
template <typename T>
__device__ inline uint32_t Pack(float first, float second) {
  uint32_t packed;
  if constexpr (std::is_same_v<T, Half>) {
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(packed) : "f"(first), "f"(second));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(packed) : "f"(first), "f"(second));
  }
  return packed;
}

__device__ inline float FastExp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

// Closes a group of the copies that this thread has started.
__device__ inline void CommitCopies() { asm volatile("cp.async.commit_group;"); }

// Waits until at most `kPending` of this thread's groups are still in flight.
template <int kPending>
__device__ inline void AwaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// A row-major tile in shared memory. Its rows are cut into chunks of 8 elements, and chunk c of row
// r is stored at c ^ (r % 8), so that the same chunk of 8 rows lies in 8 different bank groups.
template <int kRows, int kColumns>
struct SharedTile {
  static constexpr int kChunks = kColumns / 8;
  static constexpr int kBytes = kRows * kColumns * 2;
  static_assert(kChunks % 8 == 0 && kRows % 16 == 0);

  uint32_t address;  // In shared space; a multiple of 128.

  __device__ uint32_t At(int row, int chunk) const {
    return address + (row * kChunks + (chunk ^ (row % 8))) * 16;
  }

  // Starts copying from global rows aligned to 16 bytes. Beyond `rows` and `columns` come zeros.
  template <int kThreads>
  __device__ void StartLoad(const void* first, int64_t pitch, int64_t rows, int64_t columns) const {
    constexpr int kRowsAtOnce = kThreads / kChunks;
    static_assert(kThreads % kChunks == 0 && kRows % kRowsAtOnce == 0);
    const int chunk = threadIdx.x % kChunks;
    const int top = threadIdx.x / kChunks;
    const int bytes = 2 * max(int64_t{0}, min(int64_t{8}, columns - chunk * 8));
    const int rows_here = bytes == 0 ? 0 : min(int64_t{kRows}, rows);
    const uint16_t* from = static_cast<const uint16_t*>(first) + top * pitch + chunk * 8;
#pragma unroll
    for (int row = 0; row < kRows; row += kRowsAtOnce, from += kRowsAtOnce * pitch) {
      const bool inside = top + row < rows_here;
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(At(top + row, chunk)),
                   "l"(inside ? from : first), "r"(inside ? bytes : 0));
    }
  }

  // The 16 x 16 block at (`row`, `column`) as the left operand of Mma.
  __device__ void LoadLeft(uint32_t (&a)[4], int row, int column) const {
    LoadMatrices(a, At(row + Lane() % 16, column / 8 + Lane() / 16));
  }

  // The same as two right operands, in b[0..1] and b[2..3], from a tile stored as [n, k].
  __device__ void LoadRightTransposed(uint32_t (&b)[4], int n, int k) const {
    LoadMatrices(b, At(n + Lane() % 8 + Lane() / 16 * 8, k / 8 + Lane() / 8 % 2));
  }

  // The same from a tile stored as [k, n].
  __device__ void LoadRight(uint32_t (&b)[4], int n, int k) const {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3])
                 : "r"(At(k + Lane() % 16, n / 8 + Lane() / 16)));
  }

 private:
  __device__ static void LoadMatrices(uint32_t (&to)[4], uint32_t from) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(from));
  }
};

// The start of the block's dynamic shared memory, in shared space.
__device__ inline uint32_t SharedBase() {
  extern __shared__ __align__(128) char shared[];
  return __cvta_generic_to_shared(shared);
}

}  // namespace heddle::cuda
