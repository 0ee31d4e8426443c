#include <cmath>
#include <cstddef>
#include <vector>

extern "C" void mha(const float* q, const float* k, const float* v, float* out, int batch, int seq,
                    int heads, int dim, int causal) {
  const float scale = 1.0f / std::sqrt((float)dim);
  const size_t row = (size_t)heads * dim;
  std::vector<float> score(seq);
  for (int b = 0; b < batch; ++b) {
    for (int h = 0; h < heads; ++h) {
      for (int i = 0; i < seq; ++i) {
        const float* qi = q + ((size_t)b * seq + i) * row + h * dim;
        float* oi = out + ((size_t)b * seq + i) * row + h * dim;
        for (int j = 0; j < seq; ++j) {
          const float* kj = k + ((size_t)b * seq + j) * row + h * dim;
          float dot = 0.0f;
          for (int d = 0; d < dim; ++d) dot += qi[d] * kj[d];
          score[j] = dot * scale;
          if (causal && j > i + 1) score[j] = -INFINITY;
        }
        float top = -INFINITY;
        for (int j = 0; j < seq; ++j) top = std::fmax(top, score[j]);
        float total = 0.0f;
        for (int j = 0; j < seq; ++j) {
          score[j] = std::exp(score[j] - top);
          total += score[j];
        }
        for (int d = 0; d < dim; ++d) oi[d] = 0.0f;
        for (int j = 0; j < seq; ++j) {
          const float* vj = v + ((size_t)b * seq + j) * row + h * dim;
          const float weight = score[j] / total;
          for (int d = 0; d < dim; ++d) oi[d] += weight * vj[d];
        }
      }
    }
  }
}
