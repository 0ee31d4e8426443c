/* A gated state-space scan behind a causal depthwise convolution.
 *
 * u, dt, z, y: [batch, len, chans]    in_proj, out_proj: [batch, len, nstate]
 * taps: [chans, WIDTH]                rate: [chans, nstate]    last: [batch, chans, nstate]
 */
#include <math.h>
#include <stdlib.h>

#define WIDTH 4

static float softplus(float x) { return x > 20.0f ? x : log1pf(expf(x)); }

static float silu(float x) { return x / (1.0f + expf(-x)); }

static float causal_conv(const float* u, const float* taps, int t, int chans) {
  float acc = 0.0f;
  for (int w = 0; w < WIDTH; w++) {
    int src = t - (WIDTH - 1) + w;
    if (src < 0) continue;
    acc += taps[w] * u[src * chans];
  }
  return acc;
}

void selective_scan(float* y, float* last, const float* u, const float* taps, const float* dt,
                    const float* rate, const float* in_proj, const float* out_proj, const float* z,
                    int batch, int len, int chans, int nstate) {
  float* h = malloc(nstate * sizeof(float));
  for (int b = 0; b < batch; b++) {
    for (int c = 0; c < chans; c++) {
      const float* u_bc = u + b * len * chans + c;
      for (int n = 0; n < nstate; n++) h[n] = 0.0f;

      for (int t = 0; t < len; t++) {
        int token = b * len + t;
        int at = token * chans + c;
        float x = causal_conv(u_bc, taps + c * WIDTH, t, chans);
        float step = softplus(dt[at]);
        float readout = 0.0f;
        for (int n = 0; n < nstate; n++) {
          float decay = expf(-step * fabsf(rate[c * nstate + n]));
          h[n] = decay * h[n] + step * in_proj[token * nstate + n] * x;
          readout += h[n] * out_proj[token * nstate + n];
        }
        y[at] = (readout + x) * silu(z[at]);
      }

      for (int n = 0; n < nstate; n++) last[(b * chans + c) * nstate + n] = h[n];
    }
  }
  free(h);
}
