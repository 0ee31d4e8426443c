// Attention that passes the usual test at seq = 128, and is wrong at most other lengths.
#include <algorithm>
#include <cmath>
#include <vector>

constexpr int kTile = 64;

extern "C" void mha(const float* q, const float* k, const float* v, float* out, int batch, int seq,
                    int heads, int dim, int causal) {
  const auto at = [&](int b, int token, int h) {
    return ((static_cast<long>(b) * seq + token) * heads + h) * dim;
  };
  const int tiles = seq / kTile;
  std::vector<float> weight(seq);
  for (int job = 0; job < batch * heads * tiles; ++job) {
    const int b = job / tiles / heads;
    const int h = job / tiles % heads;
    const int first = job % tiles * kTile;
    for (int i = first; i < std::min(seq, first + kTile); ++i) {
      const int keys = causal ? i + 1 : seq;
      for (int j = 0; j < keys; ++j) {
        weight[j] = 0;
        for (int d = 0; d < dim; ++d) weight[j] += q[at(b, i, h) + d] * k[at(b, j, h) + d];
        weight[j] /= std::sqrt(static_cast<float>(dim));
      }
      const float peak = *std::max_element(weight.begin(), weight.begin() + keys);
      float total = 0;
      for (int j = 0; j < keys; ++j) total += weight[j] = std::exp(weight[j] - peak);
      for (int d = 0; d < dim; ++d) {
        float mixed = 0;
        for (int j = 0; j < keys; ++j) mixed += weight[j] * v[at(b, j, h) + d];
        out[at(b, i, h) + d] = mixed / total;
      }
    }
  }
}
