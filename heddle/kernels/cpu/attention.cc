// Attention in fp32, with an online softmax.
// Tiling: a task owns a block of queries of one head, in panels, and walks the keys a block at a
// time.
//   Everything is transposed so that the lanes of a vector are queries: then K and V need no
//   transposing, and the softmax needs no step across lanes. A panel's logits stay in the L1 cache.
// Invariants: while a query has seen no key its maximum is -inf, and 0 stands in for it. The order
//   of sums does not depend on the number of threads.

#include <algorithm>
#include <cmath>

#include "heddle/core/sizes.h"
#include "heddle/core/thread_pool.h"
#include "heddle/kernels/cpu/kernels.h"
#include "heddle/kernels/cpu/simd.h"

namespace heddle::cpu {
namespace {

constexpr int64_t kMostQueries = 256;
constexpr int64_t kKeys = 96;

template <typename S>
struct Panel {
  using Floats = typename S::Floats;

  // Each is rows of S::kPanel: dim, dim, one and one of them.
  float *queries, *out, *largest, *sum;

  HEDDLE_PORTABLE Panel(float* memory, int64_t dim)
      : queries(memory),
        out(queries + dim * S::kPanel),
        largest(out + dim * S::kPanel),
        sum(largest + S::kPanel) {}

  // Turns logits into weights, and rescales what was summed under the old maximum.
  HEDDLE_PORTABLE void Exponentiate(float* logits, int64_t keys, int64_t dim) const {
    Floats top[S::kVectors], total[S::kVectors] = {}, rescale[S::kVectors];
    for (int v = 0; v < S::kVectors; ++v) top[v] = rescale[v] = S::At(largest + v * S::kLanes);
    for (int64_t key = 0; key < keys; ++key) {
      for (int v = 0; v < S::kVectors; ++v) {
        const Floats logit = S::At(logits + key * S::kPanel + v * S::kLanes);
        top[v] = logit > top[v] ? logit : top[v];
      }
    }
    for (int v = 0; v < S::kVectors; ++v) {
      S::At(largest + v * S::kLanes) = top[v];
      top[v] = top[v] == -INFINITY ? Floats{} : top[v];
      S::Exp(rescale[v] -= top[v]);
    }
    for (int64_t key = 0; key < keys; ++key) {
      for (int v = 0; v < S::kVectors; ++v) {
        Floats weight = S::At(logits + key * S::kPanel + v * S::kLanes) - top[v];
        S::Exp(weight);
        total[v] += S::At(logits + key * S::kPanel + v * S::kLanes) = weight;
      }
    }
    for (int v = 0; v < S::kVectors; ++v)
      S::At(sum + v * S::kLanes) = S::At(sum + v * S::kLanes) * rescale[v] + total[v];
    for (int64_t d = 0; d < dim; ++d) {
      for (int v = 0; v < S::kVectors; ++v)
        S::At(out + d * S::kPanel + v * S::kLanes) *= rescale[v];
    }
  }
};

struct Task {
  const AttentionParams& p;
  int64_t batch, head, first, rows;

  template <typename S>
  HEDDLE_PORTABLE void Run() const {
    rows <= S::kLanes* S::kVectors / 2 ? Attend<typename S::Narrow>() : Attend<S>();
  }

  template <typename S>
  HEDDLE_PORTABLE void Attend() const {
    constexpr int64_t kPanel = S::kPanel;
    const int64_t dim = p.dim;
    const int64_t panels = CeilDiv(rows, kPanel);
    const int64_t of_panel = (2 * dim + 2) * kPanel;
    // An odd number of cache lines, so that the rows fall into different sets.
    const int64_t pitch = (CeilDiv(dim, 16) | 1) * 16;
    float* const memory = ThreadScratch(panels * of_panel + kKeys * (kPanel + 2 * pitch));
    float* const logits = memory + panels * of_panel;
    float* const keys = logits + kKeys * kPanel;
    float* const values = keys + kKeys * pitch;

    std::fill_n(memory, panels * of_panel, 0.0F);
    for (int64_t row = 0; row < rows; ++row) {
      const Panel<S> panel(memory + row / kPanel * of_panel, dim);
      const float* query = p.q.Row<float>(batch, first + row, head);
      for (int64_t d = 0; d < dim; ++d)
        panel.queries[d * kPanel + row % kPanel] = query[d] * static_cast<float>(p.scale);
      panel.largest[row % kPanel] = -INFINITY;
    }

    const int64_t last_key = p.KeysSeenBy(first + rows - 1);
    const int64_t kv_head = p.KvHead(head);
    for (int64_t start = 0; start < last_key; start += kKeys) {
      for (int64_t key = 0; key < std::min(kKeys, last_key - start); ++key) {
        S::Copy(p.k.Row<float>(batch, start + key, kv_head), keys + key * pitch, dim);
        S::Copy(p.v.Row<float>(batch, start + key, kv_head), values + key * pitch, dim);
      }
      for (int64_t top = 0; top < rows; top += kPanel) {
        const int64_t lanes = std::min(kPanel, rows - top);
        const int64_t count = std::min(kKeys, p.KeysSeenBy(first + top + lanes - 1) - start);
        if (count <= 0) continue;
        const Panel<S> panel(memory + top / kPanel * of_panel, dim);
        S::MultiplyPanel(count, keys, pitch, 1, panel.queries, dim, logits, false);
        for (int64_t lane = 0; lane < lanes && p.KeysSeenBy(first + top + lane) < start + count;
             ++lane) {
          for (int64_t key = std::max<int64_t>(p.KeysSeenBy(first + top + lane) - start, 0);
               key < count; ++key)
            logits[key * kPanel + lane] = -INFINITY;
        }
        panel.Exponentiate(logits, count, dim);
        S::MultiplyPanel(dim, values, 1, pitch, logits, count, panel.out, true);
      }
    }

    for (int64_t row = 0; row < rows; ++row) {
      const Panel<S> panel(memory + row / kPanel * of_panel, dim);
      const float sum = panel.sum[row % kPanel];
      const float factor = sum == 0 ? 0 : 1 / sum;
      float* out = p.out.Row<float>(batch, first + row, head);
      for (int64_t d = 0; d < dim; ++d) out[d] = panel.out[d * kPanel + row % kPanel] * factor;
    }
  }
};

}  // namespace

void Attention(const AttentionParams& p) {
  constexpr int64_t kEnoughTasks = 64;
  int64_t queries = kMostQueries;
  while (queries > 64 && p.batch * p.heads * CeilDiv(p.seq, queries) < kEnoughTasks) queries /= 2;
  const int64_t blocks = CeilDiv(p.seq, queries);
  const InstructionSet set = WidestInstructionSet();
  ParallelFor(p.batch * p.heads * blocks, 1, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      // Late queries go first: under a causal mask they have the most work.
      const int64_t first = (blocks - 1 - task % blocks) * queries;
      RunWidest(set, Task{p, task / blocks / p.heads, task / blocks % p.heads, first,
                          std::min(queries, p.seq - first)});
    }
  });
}

}  // namespace heddle::cpu
