#pragma once

#include <string_view>

namespace heddle {

// What the build system found.
struct BuildInfo {
  std::string_view version;
  std::string_view cuda;  // The toolkit and architectures, or why there are none.
  std::string_view nvcc;  // Empty in a build without CUDA.

  bool has_cuda() const { return !nvcc.empty(); }
};

const BuildInfo& GetBuildInfo();

}  // namespace heddle
