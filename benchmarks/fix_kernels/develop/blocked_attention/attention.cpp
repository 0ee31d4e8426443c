// Attention with an online softmax over blocks of keys. Tensors are [batch, seq, heads, dim].
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "row_math.h"

namespace {

constexpr int kQueryBlock = 8;
constexpr int kKeyBlock = 32;

void AttendBlock(const float* q, const float* k, const float* v, float* out, int first_query,
                 int seq, int dim, size_t token_stride, bool causal) {
  const int queries = std::min(kQueryBlock, seq - first_query);
  const int key_end = causal ? first_query + queries : seq;
  const float scale = 1.0f / std::sqrt(static_cast<float>(dim));

  std::vector<float> row_max(queries, -INFINITY);
  std::vector<float> row_sum(queries, 0.0f);
  std::vector<float> partial(queries * dim, 0.0f);
  float scores[kKeyBlock];

  for (int first_key = 0; first_key < key_end; first_key += kKeyBlock) {
    for (int r = 0; r < queries; ++r) {
      const int query = first_query + r;
      int keys = std::min(kKeyBlock, key_end - first_key);
      if (causal) {
        keys = std::min(keys, query - first_key + 1);
      }

      float new_max = row_max[r];
      for (int c = 0; c < keys; ++c) {
        scores[c] = scale * Dot(q + query * token_stride, k + (first_key + c) * token_stride, dim);
        new_max = std::max(new_max, scores[c]);
      }

      float* acc = partial.data() + r * dim;
      const float correction = std::exp(row_max[r] - new_max);
      Scale(acc, correction, dim);
      row_sum[r] *= correction;
      for (int c = 0; c < keys; ++c) {
        const float weight = std::exp(scores[c] - new_max);
        row_sum[r] += weight;
        AddScaled(acc, v + (first_key + c) * token_stride, weight, dim);
      }
      row_max[r] = new_max;
    }
  }

  for (int r = 0; r < queries; ++r) {
    float* result = out + (first_query + r) * token_stride;
    for (int d = 0; d < dim; ++d) {
      result[d] = partial[r * dim + d] / row_sum[r];
    }
  }
}

}  // namespace

extern "C" void mha(const float* q, const float* k, const float* v, float* out, int batch, int seq,
                    int heads, int dim, bool causal) {
  const size_t token_stride = static_cast<size_t>(heads) * dim;
  const int blocks = CeilDiv(seq, kQueryBlock);
  for (int b = 0; b < batch; ++b) {
    for (int h = 0; h < heads; ++h) {
      const size_t base = b * seq * token_stride + h * dim;
      for (int block = 0; block < blocks; ++block) {
        AttendBlock(q + base, k + base, v + base, out + base, block * kQueryBlock, seq, dim,
                    token_stride, causal);
      }
    }
  }
}
