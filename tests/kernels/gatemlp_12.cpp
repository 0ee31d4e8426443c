#include <cmath>
#include <cstddef>
#include <vector>

static float activate(float z) { return z / (1.0f + std::exp(-z)); }

extern "C" void gatemlp(const float* x, const float* w_gate, const float* w_up, const float* w_down,
                        float* out, int tokens, int hidden, int inter) {
  std::vector<float> mid(inter);
  for (int t = 0; t < tokens; ++t) {
    const float* xt = x + (size_t)t * hidden;
    float g = 0.0f, u = 0.0f;
    for (int j = 0; j < inter; ++j) {
      g = 0.0f;
      for (int i = 0; i < hidden; ++i) {
        g += xt[i] * w_gate[(size_t)i * inter + j];
        u += xt[i] * w_up[(size_t)i * inter + j];
      }
      mid[j] = activate(g) * u;
    }
    for (int i = 0; i < hidden; ++i) {
      float sum = 0.0f;
      for (int j = 0; j < inter; ++j) sum += mid[j] * w_down[(size_t)j * hidden + i];
      out[(size_t)t * hidden + i] = sum;
    }
  }
}
