// Correct attention with grouped KV heads and unequal lengths, which keeps a tile of values.
//   heddle check examples/kernels/grouped_attention.cc
#include <algorithm>
#include <cmath>

constexpr int kTile = 8;
constexpr int kMaxDim = 128;

extern "C" void attention(const float* query, const float* key, const float* value, float* output,
                          int batch, int seq, int kv_seq, int heads, int kv_heads, int head_dim,
                          float scale, bool causal) {
  float tile[kTile][kMaxDim] = {};
  for (long row = 0; row < static_cast<long>(batch) * seq * heads; ++row) {
    const long token = row / heads % seq;
    const long kv_head = row % heads / (heads / kv_heads);
    const long first = (row / heads / seq * kv_seq * kv_heads + kv_head) * head_dim;
    const long visible = causal ? token + 1 + kv_seq - seq : kv_seq;
    float sum[kMaxDim] = {};
    float peak = -INFINITY;
    float total = 0;
    // From the last tile to the first, so the first one visited may be wholly masked.
    for (int start = (kv_seq - 1) / kTile * kTile; start >= 0; start -= kTile) {
      const int width = std::min(kTile, kv_seq - start);
      float logit[kTile];
      for (int j = 0; j < width; ++j) {
        const long at = first + static_cast<long>(start + j) * kv_heads * head_dim;
        logit[j] = 0;
        for (int d = 0; d < head_dim; ++d) logit[j] += query[row * head_dim + d] * key[at + d];
        logit[j] = start + j < visible ? logit[j] * scale : -INFINITY;
        std::copy_n(value + at, head_dim, tile[j]);
      }
      const float top = std::max(peak, *std::max_element(logit, logit + width));
      const float base = top == -INFINITY ? 0 : top;
      const float fade = std::exp(peak - base);
      peak = top;
      total *= fade;
      for (int d = 0; d < head_dim; ++d) sum[d] *= fade;
      for (int j = 0; j < width; ++j) {
        const float weight = std::exp(logit[j] - base);
        total += weight;
        for (int d = 0; d < head_dim; ++d) sum[d] += weight * tile[j][d];
      }
    }
    for (int d = 0; d < head_dim; ++d) output[row * head_dim + d] = total > 0 ? sum[d] / total : 0;
  }
}
