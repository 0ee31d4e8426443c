#include "heddle/core/build_info.h"

namespace heddle {

const BuildInfo& GetBuildInfo() {
  static constexpr BuildInfo kInfo{HEDDLE_VERSION, HEDDLE_CUDA_SUMMARY, HEDDLE_NVCC};
  return kInfo;
}

}  // namespace heddle
