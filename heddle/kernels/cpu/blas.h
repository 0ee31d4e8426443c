#pragma once

// OpenBLAS, opened on first use: commands that multiply nothing need not start its threads.

#include <cstdint>
#include <string>

namespace heddle::cpu {

struct Matrix {
  const float* data;
  int64_t pitch;
  bool transposed = false;
};

// Row-major c[m, n] = alpha a b + beta c, on the calling thread.
// Throws DeviceError if there is no OpenBLAS.
void Sgemm(int64_t m, int64_t n, int64_t k, float alpha, Matrix a, Matrix b, float beta, float* c,
           int64_t c_pitch);

// Its version and the processor that it tunes for. Throws likewise.
std::string DescribeBlas();

}  // namespace heddle::cpu
