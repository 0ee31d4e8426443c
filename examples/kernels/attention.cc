// Correct attention on the CPU: tiles of queries, and an online softmax over tiles of keys.
#include <algorithm>
#include <cmath>
#include <vector>

namespace {

constexpr int kQueryTile = 64;
constexpr int kKeyTile = 16;

// `k` and `v` point at one head's first key, and keys lie `pitch` apart.
void AttendRow(const float* q, const float* k, const float* v, float* out, int visible, long pitch,
               int dim) {
  const float scale = 1.0F / std::sqrt(static_cast<float>(dim));
  std::vector<float> mixed(dim, 0.0F);
  float peak = -INFINITY;
  float total = 0.0F;
  for (int start = 0; start < visible; start += kKeyTile) {
    const int width = std::min(kKeyTile, visible - start);
    float logit[kKeyTile];
    float next_peak = peak;
    for (int j = 0; j < width; ++j) {
      float dot = 0.0F;
      for (int d = 0; d < dim; ++d) dot += q[d] * k[(start + j) * pitch + d];
      logit[j] = dot * scale;
      next_peak = std::max(next_peak, logit[j]);
    }
    const float fade = std::exp(peak - next_peak);
    total *= fade;
    for (int d = 0; d < dim; ++d) mixed[d] *= fade;
    peak = next_peak;
    for (int j = 0; j < width; ++j) {
      const float weight = std::exp(logit[j] - peak);
      total += weight;
      for (int d = 0; d < dim; ++d) mixed[d] += weight * v[(start + j) * pitch + d];
    }
  }
  for (int d = 0; d < dim; ++d) out[d] = mixed[d] / total;
}

}  // namespace

extern "C" void mha(const float* q, const float* k, const float* v, float* out, int batch, int seq,
                    int heads, int dim, int causal) {
  const long pitch = static_cast<long>(heads) * dim;
  const int tiles = (seq + kQueryTile - 1) / kQueryTile;
  for (int b = 0; b < batch; ++b) {
    for (int h = 0; h < heads; ++h) {
      const long head = b * seq * pitch + h * dim;
      for (int tile = 0; tile < tiles; ++tile) {
        for (int i = tile * kQueryTile; i < std::min(seq, (tile + 1) * kQueryTile); ++i) {
          const int visible = causal ? i + 1 : seq;
          AttendRow(q + head + i * pitch, k + head, v + head, out + head + i * pitch, visible,
                    pitch, dim);
        }
      }
    }
  }
}
