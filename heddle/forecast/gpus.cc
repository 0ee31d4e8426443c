#include "heddle/forecast/gpus.h"

#include "heddle/core/text.h"

namespace heddle::forecast {
namespace {

// clang-format off
constexpr Gpu kGpus[] = {
    {"A100", "NVIDIA A100-SXM4-80GB",  8,  79.25, 2000,  312, 19.5, 25, 0.82, 0.58, 235, 235, 25},
    {"H100", "NVIDIA H100 80GB HBM3",  9,  79.18, 3350,  989, 67,   50, 0.76, 0.52, 370, 480, 50},
    {"H200", "NVIDIA H200",            9, 139.8,  4800,  989, 67,   50, 0.76, 0.52, 370, 480, 50},
    {"B200", "NVIDIA B200",           10, 178.4,  8000, 2250, 80,   50, 0.73, 0.50, 682, 838, 50},
};
// clang-format on

}  // namespace

std::string Gpu::WithArticle() const {
  return (name.starts_with('B') ? "a " : "an ") + std::string(name);
}

std::vector<std::string> GpuNames() {
  std::vector<std::string> names;
  for (const Gpu& gpu : kGpus) names.push_back(Lower(gpu.name));
  return names;
}

const Gpu& GpuNamed(std::string_view name) {
  return kGpus[Choose(Lower(name), GpuNames(), "--gpu")];
}

const Gpu* GpuOfModel(std::string_view model) {
  for (const Gpu& gpu : kGpus) {
    if (gpu.model == model) return &gpu;
  }
  return nullptr;
}

}  // namespace heddle::forecast
