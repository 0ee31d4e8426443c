// A softmax whose last loop stops one column short.
//
//   heddle check examples/kernels/softmax_faulty.c --op softmax
//   heddle fix examples/kernels/softmax_faulty.c --op softmax -o softmax.c
#include <math.h>

void softmax(const float* x, float* out, int rows, int cols) {
  for (int r = 0; r < rows; ++r) {
    float most = -INFINITY, sum = 0;
    for (int c = 0; c < cols; ++c) most = fmaxf(most, x[r * cols + c]);
    for (int c = 0; c < cols; ++c) sum += expf(x[r * cols + c] - most);
    for (int c = 0; c < cols - 1; ++c) out[r * cols + c] = expf(x[r * cols + c] - most) / sum;
  }
}
