#include "heddle/kernels/reference/reference.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "heddle/core/sizes.h"
#include "heddle/core/thread_pool.h"

namespace heddle::reference {
namespace {

// Multiplications that make it worth waking another thread.
constexpr int64_t kWorthAThread = 1 << 16;

HEDDLE_PORTABLE double Dot(const double* a, const double* b, int64_t length) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < length; ++i) sum += a[i] * b[i];
  return sum;
}

HEDDLE_PORTABLE void AddScaled(double* sum, double factor, const double* terms, int64_t length) {
#pragma omp simd
  for (int64_t i = 0; i < length; ++i) sum[i] += factor * terms[i];
}

HEDDLE_VECTORISED void MultiplyRows(const MatmulParams& p, int64_t begin, int64_t end) {
  const auto* a = static_cast<const double*>(p.a);
  const auto* b = static_cast<const double*>(p.b);
  auto* c = static_cast<double*>(p.c);
  // The loop over `row` is inside, so that each row of b is fetched once for all of them.
  if (p.b_transposed) {
    for (int64_t j = 0; j < p.n; ++j) {
      for (int64_t row = begin; row < end; ++row) {
        c[row * p.c_pitch + j] = Dot(a + row * p.a_pitch, b + j * p.b_pitch, p.k);
      }
    }
    return;
  }
  for (int64_t row = begin; row < end; ++row) std::fill_n(c + row * p.c_pitch, p.n, 0.0);
  for (int64_t i = 0; i < p.k; ++i) {
    for (int64_t row = begin; row < end; ++row) {
      AddScaled(c + row * p.c_pitch, a[row * p.a_pitch + i], b + i * p.b_pitch, p.n);
    }
  }
}

HEDDLE_VECTORISED void AttendOneQuery(const AttentionParams& p, int64_t batch, int64_t token,
                                      int64_t head, double* logits) {
  const int64_t keys = p.KeysSeenBy(token);
  const int64_t kv_head = p.KvHead(head);
  auto* out = p.out.Row<double>(batch, token, head);
  std::fill_n(out, p.dim, 0.0);
  if (keys == 0) return;

  for (int64_t key = 0; key < keys; ++key) {
    logits[key] = p.scale * Dot(p.q.Row<double>(batch, token, head),
                                p.k.Row<double>(batch, key, kv_head), p.dim);
  }
  const double largest = *std::max_element(logits, logits + keys);
  double sum = 0;
  for (int64_t key = 0; key < keys; ++key) {
    // Weights this small change nothing, and as subnormals they would be very slow.
    const double weight = logits[key] - largest < -600 ? 0 : std::exp(logits[key] - largest);
    sum += weight;
    AddScaled(out, weight, p.v.Row<double>(batch, key, kv_head), p.dim);
  }
  for (int64_t d = 0; d < p.dim; ++d) out[d] /= sum;
  if (p.log_sum_exp != nullptr) {
    p.log_sum_exp[(batch * p.seq + token) * p.heads + head] = largest + std::log(sum);
  }
}

}  // namespace

void Matmul(const MatmulParams& p) {
  constexpr int64_t kRowsAtOnce = 16;
  ParallelFor(p.m, CeilDiv(kWorthAThread, p.n * p.k), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; row += kRowsAtOnce) {
      MultiplyRows(p, row, std::min(end, row + kRowsAtOnce));
    }
  });
}

void Attention(const AttentionParams& p) {
  const int64_t grain = CeilDiv(kWorthAThread, p.kv_seq * p.dim);
  ParallelFor(p.batch * p.heads * p.seq, grain, [&](int64_t begin, int64_t end) {
    std::vector<double> logits(p.kv_seq);
    for (int64_t query = begin; query < end; ++query) {
      AttendOneQuery(p, query / p.seq / p.heads, query % p.seq, query / p.seq % p.heads,
                     logits.data());
    }
  });
}

}  // namespace heddle::reference
