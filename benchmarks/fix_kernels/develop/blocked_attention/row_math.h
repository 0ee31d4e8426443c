// Operations on one contiguous row of floats.
#pragma once

inline int CeilDiv(int value, int divisor) { return (value + divisor - 1) / divisor; }

inline float Dot(const float* a, const float* b, int length) {
  float total = 0.0f;
  for (int i = 0; i < length; ++i) {
    total += a[i] * b[i];
  }
  return total;
}

inline void Scale(float* row, float factor, int length) {
  for (int i = 0; i < length; ++i) {
    row[i] *= factor;
  }
}

inline void AddScaled(float* target, const float* source, float factor, int length) {
  for (int i = 0; i < length; ++i) {
    target[i] += factor * source[i];
  }
}
