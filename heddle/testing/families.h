#pragma once

#include <gtest/gtest.h>

#include <cstdlib>

namespace heddle::testing {

// Runs `test` with each kind of kernel that the device can run. It must wait for its own work.
template <typename Test>
void ForEachKernelFamily(bool on_gpu, const Test& test) {
  const char* variable = on_gpu ? "HEDDLE_PORTABLE_KERNELS" : "HEDDLE_SIMD";
  for (const char* value : on_gpu ? std::vector{"", "1"} : std::vector{"", "avx2", "baseline"}) {
    SCOPED_TRACE(std::string(variable) + "=" + value);
    setenv(variable, value, 1);
    test();
  }
  unsetenv(variable);
}

}  // namespace heddle::testing
