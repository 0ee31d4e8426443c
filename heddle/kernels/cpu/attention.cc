// A task owns a block of queries of one head, and walks the keys a block at a time with an online
// softmax: it keeps each row's running maximum and sum, and rescales the output when the maximum
// rises.

#include <algorithm>
#include <cmath>
#include <vector>

#include "heddle/core/sizes.h"
#include "heddle/core/thread_pool.h"
#include "heddle/kernels/cpu/blas.h"
#include "heddle/kernels/cpu/kernels.h"

namespace heddle::cpu {
namespace {

constexpr int64_t kQueryBlock = 128;
constexpr int64_t kKeyBlock = 256;

struct RowState {
  float largest = -INFINITY;
  float sum = 0;
};

// Turns the `seen` first logits into weights and the rest into zeros.
HEDDLE_VECTORISED void UpdateRow(float* logits, int64_t seen, int64_t keys, RowState& state,
                                 float* out, int64_t dim) {
  std::fill(logits + seen, logits + keys, 0.0F);
  if (seen == 0) return;
  const float largest = std::max(state.largest, *std::max_element(logits, logits + seen));
  const float rescale = std::exp(state.largest - largest);
  float sum = 0;
  for (int64_t key = 0; key < seen; ++key) {
    // Subnormal weights would change nothing, and slow the next product a hundredfold.
    logits[key] = logits[key] - largest < -70 ? 0 : std::exp(logits[key] - largest);
    sum += logits[key];
  }
  for (int64_t d = 0; d < dim; ++d) out[d] *= rescale;
  state = {largest, state.sum * rescale + sum};
}

void AttendBlock(const AttentionParams& p, int64_t batch, int64_t head, int64_t first,
                 float* logits) {
  const int64_t rows = std::min(kQueryBlock, p.seq - first);
  const auto rows_of = [&](const AttentionParams::Operand& operand, int64_t token, int64_t of_head,
                           bool transposed) {
    // The stride of a dim of size 1 may be anything, and BLAS would refuse a small one.
    return Matrix{operand.Row<float>(batch, token, of_head), std::max(operand.token_stride, p.dim),
                  transposed};
  };
  const auto out = [&](int64_t row) { return p.out.Row<float>(batch, first + row, head); };
  RowState states[kQueryBlock];
  for (int64_t row = 0; row < rows; ++row) std::fill_n(out(row), p.dim, 0.0F);

  const int64_t last_key = p.KeysSeenBy(first + rows - 1);
  for (int64_t key = 0; key < last_key; key += kKeyBlock) {
    const int64_t keys = std::min(kKeyBlock, last_key - key);
    Sgemm(rows, keys, p.dim, static_cast<float>(p.scale), rows_of(p.q, first, head, false),
          rows_of(p.k, key, p.KvHead(head), true), 0, logits, keys);
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t seen = std::clamp<int64_t>(p.KeysSeenBy(first + row) - key, 0, keys);
      UpdateRow(logits + row * keys, seen, keys, states[row], out(row), p.dim);
    }
    Sgemm(rows, p.dim, keys, 1, {logits, keys}, rows_of(p.v, key, p.KvHead(head), false), 1, out(0),
          p.out.token_stride);
  }
  for (int64_t row = 0; row < rows; ++row) {
    if (states[row].sum == 0) continue;
    for (int64_t d = 0; d < p.dim; ++d) out(row)[d] /= states[row].sum;
  }
}

}  // namespace

void Attention(const AttentionParams& p) {
  const int64_t blocks = CeilDiv(p.seq, kQueryBlock);
  ParallelFor(p.batch * p.heads * blocks, 1, [&](int64_t begin, int64_t end) {
    std::vector<float> logits(std::min(kQueryBlock, p.seq) * std::min(kKeyBlock, p.kv_seq));
    for (int64_t task = begin; task < end; ++task) {
      AttendBlock(p, task / blocks / p.heads, task / blocks % p.heads, task % blocks * kQueryBlock,
                  logits.data());
    }
  });
}

}  // namespace heddle::cpu
