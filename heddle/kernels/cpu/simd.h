#pragma once

// What the fp32 products and attention are made of, written once in the compiler's vector types.
// RunWidest compiles a task for each instruction set, so everything that it calls must be inlined.

#include <cstdint>
#include <cstring>
#include <memory>
#include <string_view>

#include "heddle/core/portable.h"

namespace heddle::cpu {

enum class InstructionSet : uint8_t { kBaseline, kAvx2, kAvx512 };

// The widest that the machine has, and that $HEDDLE_SIMD allows.
InstructionSet WidestInstructionSet();
std::string_view Name(InstructionSet set);

// The thread's own memory, aligned for any vector. It is valid until the thread's next call.
float* ThreadScratch(int64_t floats);

// A panel is kVectors vectors wide, so that a strip of sums takes three quarters of the registers.
inline constexpr int kStripRows = 6;

template <int kLaneCount, int kVectorCount>
struct Simd {
  static constexpr int kLanes = kLaneCount;
  static constexpr int kVectors = kVectorCount;
  static constexpr int kPanel = kLanes * kVectors;
  using Narrow = Simd<kLanes, 1>;

  // NOLINTBEGIN(modernize-use-using): g++ drops the attribute from an alias in a template.
  typedef float Floats __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));
  typedef int32_t Integers __attribute__((vector_size(4 * kLanes)));
  // NOLINTEND(modernize-use-using)

  HEDDLE_PORTABLE static Floats& At(float* first) { return *reinterpret_cast<Floats*>(first); }
  HEDDLE_PORTABLE static const Floats& At(const float* first) {
    return *reinterpret_cast<const Floats*>(first);
  }

  // Replaces x <= 0 by its exponential, to 2 units in the last place. Results that would slow later
  // products by being subnormal become 0, and NaN stays.
  HEDDLE_PORTABLE static void Exp(Floats& x) {
    constexpr float kRounder = 0x1.8p23F;
    const Floats shifted = x * 1.44269504F + kRounder;
    const Floats whole = shifted - kRounder;
    const Floats rest = x - whole * 0.693359375F + whole * 2.12194440e-4F;
    Floats series = rest * (1.0F / 5040) + 1.0F / 720;
    for (const float factor : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F})
      series = series * rest + factor;
    const Integers power = (reinterpret_cast<Integers>(shifted) + 127) << 23;
    x = x < -70.0F ? Floats{} : series * reinterpret_cast<Floats>(power);
  }

  // c (kRows x kPanel) = or += a (kRows x depth) times b (depth x kPanel). c is contiguous.
  template <int kRows>
  HEDDLE_PORTABLE static void MultiplyStrip(const float* a, int64_t a_pitch, int64_t a_step,
                                            const float* b, int64_t depth, float* c, bool adds,
                                            int64_t b_pitch = kPanel) {
    Floats sums[kRows][kVectors] = {};
#pragma GCC unroll 2
    for (int64_t k = 0; k < depth; ++k, a += a_step, b += b_pitch) {
      Floats right[kVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) right[v] = At(b + v * kLanes);
#pragma GCC unroll 6
      for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) sums[row][v] += right[v] * a[row * a_pitch];
      }
    }
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      if (adds) sums[i / kVectors][i % kVectors] += At(c + i * kLanes);
      At(c + i * kLanes) = sums[i / kVectors][i % kVectors];
    }
  }

  // The same for any number of rows.
  HEDDLE_PORTABLE static void MultiplyPanel(int64_t rows, const float* a, int64_t a_pitch,
                                            int64_t a_step, const float* b, int64_t depth, float* c,
                                            bool adds, int64_t b_pitch = kPanel) {
    int64_t row = 0;
    for (; rows - row >= kStripRows && rows - row != 8; row += kStripRows)
      MultiplyStrip<kStripRows>(a + row * a_pitch, a_pitch, a_step, b, depth, c + row * kPanel,
                                adds, b_pitch);
    for (; rows - row >= 4; row += 4)
      MultiplyStrip<4>(a + row * a_pitch, a_pitch, a_step, b, depth, c + row * kPanel, adds,
                       b_pitch);
    for (; row < rows; ++row)
      MultiplyStrip<1>(a + row * a_pitch, a_pitch, a_step, b, depth, c + row * kPanel, adds,
                       b_pitch);
  }

  HEDDLE_PORTABLE static void FourDots(const float* const (&rows)[4], const float* x, int64_t count,
                                       float (&dots)[4]) {
    Floats sums[4] = {};
    int64_t k = 0;
    for (; k + kLanes <= count; k += kLanes) {
#pragma GCC unroll 4
      for (int row = 0; row < 4; ++row) sums[row] += At(rows[row] + k) * At(x + k);
    }
    for (int row = 0; row < 4; ++row) {
      float lanes[kLanes];
      At(lanes) = sums[row];
      dots[row] = 0;
      for (const float lane : lanes) dots[row] += lane;
      for (int64_t rest = k; rest < count; ++rest) dots[row] += rows[row][rest] * x[rest];
    }
  }

  HEDDLE_PORTABLE static void Copy(const float* from, float* to, int64_t count) {
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) At(to + i) = At(from + i);
    if (i < count) std::memcpy(to + i, from + i, (count - i) * sizeof(float));
  }
};

#ifdef __x86_64__
template <typename Task>
[[gnu::target("avx512f,avx512dq,avx512vl,avx2,fma")]] void RunWithAvx512(const Task& task) {
  task.template Run<Simd<16, 4>>();
}
template <typename Task>
[[gnu::target("avx2,fma")]] void RunWithAvx2(const Task& task) {
  task.template Run<Simd<8, 2>>();
}
#endif

// Calls `task.Run<Simd<...>>()`.
template <typename Task>
void RunWidest(InstructionSet set, const Task& task) {
#ifdef __x86_64__
  if (set == InstructionSet::kAvx512) return RunWithAvx512(task);
  if (set == InstructionSet::kAvx2) return RunWithAvx2(task);
  task.template Run<Simd<4, 2>>();
#else
  static_cast<void>(set);
  task.template Run<Simd<4, 4>>();
#endif
}

}  // namespace heddle::cpu
