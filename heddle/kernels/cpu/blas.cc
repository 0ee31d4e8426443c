#include "heddle/kernels/cpu/blas.h"

#include <fmt/core.h>

#include <algorithm>
#include <climits>

#include "heddle/core/build_info.h"
#include "heddle/core/error.h"
#include "heddle/core/shared_library.h"

namespace heddle::cpu {
namespace {

// From the CBLAS standard.
constexpr int kRowMajor = 101;
constexpr int kAsStored = 111;
constexpr int kTransposed = 112;
using SgemmFunction = void(int, int, int, int, int, int, float, const float*, int, const float*,
                           int, float, float*, int);

struct Blas {
  SgemmFunction* sgemm;
  std::string description;
};

SharedLibrary OpenLibrary() {
  try {
    return SharedLibrary(std::string(GetBuildInfo().openblas));
  } catch (const UsageError&) {
    return SharedLibrary("libopenblas.so.0");
  }
}

Blas Load() {
  try {
    const SharedLibrary library = OpenLibrary();
    // SciPy's wheel of OpenBLAS puts a prefix on its symbols.
    for (const std::string prefix : {"", "scipy_"}) {
      auto* sgemm = library.Find<SgemmFunction>(prefix + "cblas_sgemm");
      auto* set_threads = library.Find<void(int)>(prefix + "openblas_set_num_threads");
      auto* configuration = library.Find<const char*()>(prefix + "openblas_get_config");
      if (sgemm == nullptr || set_threads == nullptr || configuration == nullptr) continue;
      set_threads(1);  // The work is split over heddle's own pool.
      return {sgemm, configuration()};
    }
    throw UsageError("the library has no cblas_sgemm");
  } catch (const UsageError& error) {
    throw DeviceError(fmt::format(
        "heddle's CPU kernels need OpenBLAS, which tools/setup installs: {}", error.what()));
  }
}

const Blas& Get() {
  static const Blas& blas = *new Blas(Load());
  return blas;
}

}  // namespace

void Sgemm(int64_t m, int64_t n, int64_t k, float alpha, Matrix a, Matrix b, float beta, float* c,
           int64_t c_pitch) {
  if (std::max({m, n, k, a.pitch, b.pitch, c_pitch}) > INT_MAX) {
    throw UsageError("a matrix has a side or a row stride over 2^31, which OpenBLAS cannot take");
  }
  Get().sgemm(kRowMajor, a.transposed ? kTransposed : kAsStored,
              b.transposed ? kTransposed : kAsStored, m, n, k, alpha, a.data, a.pitch, b.data,
              b.pitch, beta, c, c_pitch);
}

std::string DescribeBlas() { return Get().description; }

}  // namespace heddle::cpu
