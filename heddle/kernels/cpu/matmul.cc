// c = a b, or activation(a b) * (a b_up), in fp32.
// Tiling: the product is taken as left x right, where the rows of both are contiguous: a x b, or
//   for a transposed b, that b x the transpose of a. So the weights are never transposed. A task
//   owns a tile of the result. It copies a block of the right operand into panels that stay in the
//   L2 cache, and runs strips of the left one along them.
// Invariants: the bits of the result do not depend on the number of threads.

#include <algorithm>
#include <vector>

#include "heddle/core/sizes.h"
#include "heddle/core/thread_pool.h"
#include "heddle/kernels/cpu/kernels.h"
#include "heddle/kernels/cpu/simd.h"
#include "heddle/kernels/scalar_math.h"

namespace heddle::cpu {
namespace {

constexpr int64_t kFloatsOfBlock = 64 << 10;
constexpr int64_t kRowsAtOnce = 4 * kStripRows;

// With few rows of a, the weights are read where they lie.
bool SkipsPacking(const MatmulParams& p) { return p.m <= (p.b_transposed ? 3 : kRowsAtOnce); }

struct Matrix {
  const float* data;
  int64_t pitch;
};

struct Task {
  const MatmulParams& p;
  Matrix left[2], right[2];  // For b and for b_up.
  int64_t row, rows, column, columns;

  template <typename S>
  HEDDLE_PORTABLE void Run() const {
    columns <= S::kLanes* S::kVectors / 2 ? Finish<typename S::Narrow>() : Finish<S>();
  }

  // `sums` holds one panel after another.
  template <typename S>
  HEDDLE_PORTABLE void Multiply(const Matrix& a, const Matrix& b, int64_t depth, float* block,
                                float* sums) const {
    constexpr int64_t kPanel = S::kPanel;
    constexpr int64_t kRowsAhead = 4;
    const int64_t strip_pitch = depth + 16;
    float* const strips = block + RoundUp(columns, kPanel) * strip_pitch;
    for (int64_t start = 0; start < p.k; start += depth) {
      const int64_t count = std::min(depth, p.k - start);
      for (int64_t k = 0; k < count; ++k) {
        const float* from = b.data + (start + k) * b.pitch + column;
        for (int64_t at = 0; at < columns; at += kPanel) {
          float* to = block + at * (depth + 1) + k * kPanel;
          for (int64_t line = 0; line < kPanel && start + k + kRowsAhead < p.k; line += 16)
            __builtin_prefetch(from + kRowsAhead * b.pitch + at + line);
          if (at + kPanel <= columns) {
            for (int v = 0; v < S::kVectors; ++v)
              S::At(to + v * S::kLanes) = S::At(from + at + v * S::kLanes);
          } else {
            for (int64_t i = 0; i < kPanel; ++i) to[i] = at + i < columns ? from[at + i] : 0;
          }
        }
      }
      for (int64_t top = 0; top < rows; top += kRowsAtOnce) {
        const int64_t height = std::min(kRowsAtOnce, rows - top);
        Matrix strip{a.data + (row + top) * a.pitch + start, a.pitch};
        // Rows that lie a power of two apart would evict one another on each pass.
        if (columns > 2 * kPanel) {
          for (int64_t i = 0; i < height; ++i)
            S::Copy(strip.data + i * a.pitch, strips + i * strip_pitch, count);
          strip = {strips, strip_pitch};
        }
        for (int64_t at = 0; at < columns; at += kPanel)
          S::MultiplyPanel(height, strip.data, strip.pitch, 1, block + at * (depth + 1), count,
                           sums + at * rows + top * kPanel, start > 0);
      }
    }
  }

  template <typename S>
  HEDDLE_PORTABLE void MultiplyUnpacked(const Matrix& a, const Matrix& b, float* sums) const {
    constexpr int64_t kPanel = S::kPanel;
    constexpr int64_t kStreams = 8;
    if (p.b_transposed) {
      std::fill_n(sums, rows * RoundUp(columns, kPanel), 0.0F);
      for (int64_t top = 0; top < rows; top += 4) {
        const auto weights = [&](int64_t i) {
          return a.data + (row + std::min(top + i, rows - 1)) * a.pitch;
        };
        for (int64_t lane = 0; lane < columns; ++lane) {
          float dots[4];
          S::FourDots({weights(0), weights(1), weights(2), weights(3)},
                      static_cast<const float*>(p.a) + lane * p.a_pitch, p.k, dots);
          for (int64_t i = 0; i < std::min<int64_t>(4, rows - top); ++i)
            sums[(top + i) * kPanel + lane] = dots[i];
        }
      }
      return;
    }
    const int64_t ahead = columns < 512 ? 2 * kStreams : kStreams;
    for (int64_t start = 0; start < p.k; start += kStreams) {
      for (int64_t at = 0; at < columns; at += kPanel) {
        // The runs are too short for the processor's own prefetching.
        for (int64_t k = start + ahead; k < std::min(start + ahead + kStreams, p.k); ++k) {
          for (int64_t line = 0; line < kPanel; line += 16)
            __builtin_prefetch(b.data + k * b.pitch + column + at + line, 0, 2);
        }
        S::MultiplyPanel(rows, a.data + start, a.pitch, 1, b.data + start * b.pitch + column + at,
                         std::min(kStreams, p.k - start), sums + at * rows, start > 0, b.pitch);
      }
    }
  }

  template <typename S>
  HEDDLE_PORTABLE void Gate(float* gates, const float* ups, int64_t count) const {
    if (p.activation != UnaryOp::kSilu) {
      for (int64_t i = 0; i < count; ++i) gates[i] = Apply(p.activation, gates[i]) * ups[i];
      return;
    }
    for (int64_t i = 0; i < count; i += S::kLanes) {
      const typename S::Floats x = S::At(gates + i);
      typename S::Floats small = x < 0.0F ? x : -x;
      S::Exp(small);
      S::At(gates + i) = (x < 0.0F ? x * small : x) / (small + 1.0F) * S::At(ups + i);
    }
  }

  template <typename S>
  HEDDLE_PORTABLE void Finish() const {
    constexpr int64_t kPanel = S::kPanel;
    const int64_t width = RoundUp(columns, kPanel);
    const int64_t depth =
        std::min(RoundUp(p.k, 16), std::clamp<int64_t>(kFloatsOfBlock / width / 16 * 16, 16, 2048));
    float* const sums = ThreadScratch(2 * rows * width + (width + kRowsAtOnce) * (depth + 16));
    for (int side = 0; side < (p.b_up != nullptr ? 2 : 1); ++side) {
      float* const own = sums + side * rows * width;
      if (SkipsPacking(p) && (p.b_transposed || columns == width)) {
        MultiplyUnpacked<S>(left[side], right[side], own);
      } else {
        Multiply<S>(left[side], right[side], depth, sums + 2 * rows * width, own);
      }
    }
    if (p.b_up != nullptr) Gate<S>(sums, sums + rows * width, rows * width);

    auto* c = static_cast<float*>(p.c);
    for (int64_t at = 0; at < columns; at += kPanel) {
      const float* panel = sums + at * rows;
      const int64_t lanes = std::min(kPanel, columns - at);
      for (int64_t i = 0; i < rows && !p.b_transposed; ++i)
        S::Copy(panel + i * kPanel, c + (row + i) * p.c_pitch + column + at, lanes);
      for (int64_t lane = 0; lane < lanes && p.b_transposed; ++lane) {
        for (int64_t i = 0; i < rows; ++i)
          c[(column + at + lane) * p.c_pitch + row + i] = panel[i * kPanel + lane];
      }
    }
  }
};

std::unique_ptr<float[]> Transposed(const Matrix& a, int64_t rows, int64_t columns) {
  constexpr int64_t kSide = 16;
  auto transposed = std::make_unique_for_overwrite<float[]>(rows * columns);
  ParallelFor(columns, RoundUp(CeilDiv(1 << 16, rows), kSide), [&](int64_t begin, int64_t end) {
    for (int64_t top = 0; top < rows; top += kSide) {
      for (int64_t column = begin; column < end; ++column) {
        for (int64_t row = top; row < std::min(top + kSide, rows); ++row)
          transposed[column * rows + row] = a.data[row * a.pitch + column];
      }
    }
  });
  return transposed;
}

}  // namespace

void Matmul(const MatmulParams& p) {
  constexpr int64_t kEnoughTasks = 64;
  const Matrix a{static_cast<const float*>(p.a), p.a_pitch};
  const Matrix b{static_cast<const float*>(p.b), p.b_pitch};
  const Matrix up{static_cast<const float*>(p.b_up), p.b_pitch};
  const std::unique_ptr<float[]> copy = p.b_transposed ? Transposed(a, p.m, p.k) : nullptr;
  const Matrix turned{copy.get(), p.m};
  const Task whole = p.b_transposed ? Task{p, {b, up}, {turned, turned}, 0, p.n, 0, p.m}
                                    : Task{p, {a, a}, {b, up}, 0, p.m, 0, p.n};

  int64_t columns = 256;
  // Long runs are read faster. Unpacked, a column's sum is the same in a tile of any width.
  if (SkipsPacking(p) && !p.b_transposed && p.n % 64 == 0) {
    const int64_t tiles = RoundUp(CeilDiv(p.n, p.m <= kStripRows ? 4096 : 1024), PoolThreads());
    columns = std::max<int64_t>(RoundUp(CeilDiv(p.n, tiles), 64), columns);
  }
  int64_t rows = 768;
  const auto tasks = [&] { return CeilDiv(whole.rows, rows) * CeilDiv(whole.columns, columns); };
  while (tasks() < kEnoughTasks && rows > (p.b_transposed ? 96 : 384)) rows /= 2;
  rows = RoundUp(CeilDiv(whole.rows, CeilDiv(whole.rows, rows)), kStripRows);
  const int64_t across = CeilDiv(whole.columns, columns);
  const InstructionSet set = WidestInstructionSet();
  ParallelFor(tasks(), 1, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      Task task = whole;
      task.row = index / across * rows;
      task.column = index % across * columns;
      task.rows = std::min(rows, whole.rows - task.row);
      task.columns = std::min(columns, whole.columns - task.column);
      RunWidest(set, task);
    }
  });
}

}  // namespace heddle::cpu
