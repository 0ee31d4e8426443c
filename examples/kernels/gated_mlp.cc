// A correct gated MLP on the CPU, one token at a time.
#include <cmath>
#include <vector>

static float Silu(float z) { return z / (1.0F + std::exp(-z)); }

extern "C" void gatemlp(const float* x, const float* w_gate, const float* w_up, const float* w_down,
                        float* out, int tokens, int hidden, int inter) {
  std::vector<float> gated(inter);
  for (long t = 0; t < tokens; ++t) {
    for (long i = 0; i < inter; ++i) {
      float gate = 0.0F;
      float up = 0.0F;
      for (long h = 0; h < hidden; ++h) {
        gate += x[t * hidden + h] * w_gate[h * inter + i];
        up += x[t * hidden + h] * w_up[h * inter + i];
      }
      gated[i] = Silu(gate) * up;
    }
    for (long h = 0; h < hidden; ++h) {
      float sum = 0.0F;
      for (long i = 0; i < inter; ++i) sum += gated[i] * w_down[i * hidden + h];
      out[t * hidden + h] = sum;
    }
  }
}
