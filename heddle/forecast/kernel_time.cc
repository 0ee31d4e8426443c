#include "heddle/forecast/kernel_time.h"

#include <algorithm>

#include "heddle/core/error.h"

namespace heddle::forecast {
namespace {

// The figures here were fitted to PyTorch's profiles of training steps on an H100.
constexpr double kStartSeconds = 2e-6;
constexpr double kStartOfProductSeconds = 3e-6;
// With all of the Python around them. FSDP and DTensor do the most of that beside their events.
constexpr double kLaunchSeconds = 41e-6;
constexpr double kEventSeconds = 200e-6;

// The shares of the memory's rate that kernels reach.
constexpr double kShareOfStreaming = 0.91;
constexpr double kShareOfCasts = 0.7;
constexpr double kShareOfStrided = 0.5;
// These pass over their data more than once, or wait for reductions.
constexpr std::pair<std::string_view, double> kSharesByName[] = {
    {"_softmax", 0.6},
    {"_log_softmax", 0.48},
    {"_softmax_backward_data", 0.65},
    {"_log_softmax_backward_data", 0.65},
    {"_fused_rms_norm", 0.72},
    {"_fused_rms_norm_backward", 0.33},
    {"native_layer_norm", 0.7},
    {"native_layer_norm_backward", 0.37},
    {"native_batch_norm", 0.14},
    {"native_batch_norm_backward", 0.14},
    {"sum", 0.4}};

// In TFLOP/s.
double ArithmeticRate(std::string_view kind, const Gpu& gpu) {
  const double gemm = gpu.tensor_rate * gpu.gemm_share;
  const double attention = gpu.tensor_rate * gpu.attention_share;
  // Older kernels lack Hopper's instructions, so later GPUs run them at a smaller share.
  const double old_share = gpu.major < 9 ? 1 : 0.6;
  if (kind == "gemm_16") return gemm;
  if (kind == "gemm_8") return gemm * 1.65;
  if (kind == "gemm_tf32") return gemm / 2;
  if (kind == "gemm_f32") return gpu.f32_rate * 0.73;
  if (kind == "gemm_unaligned") return gemm * old_share * 0.33;
  if (kind == "attention") return attention;
  if (kind == "attention_without_cudnn") return attention * old_share;
  if (kind == "attention_f32") return attention * old_share * 0.085;
  if (kind == "convolution_16") return gemm * 0.26;
  if (kind == "convolution_tf32") return gemm * 0.13;
  throw Error("a rank's trace has a kernel of the unknown kind " + std::string(kind));
}

// In GB/s.
double ByteRate(const Kernel& kernel, const Gpu& gpu) {
  if (kernel.kind == "pcie" || kernel.kind == "to_host") return gpu.pcie_rate;
  for (const auto& [name, share] : kSharesByName) {
    if (name == kernel.name) return gpu.memory_rate * share;
  }
  if (kernel.kind == "cast") return gpu.memory_rate * kShareOfCasts;
  return gpu.memory_rate * (kernel.kind == "strided" ? kShareOfStrided : kShareOfStreaming);
}

}  // namespace

double KernelSeconds(const Kernel& kernel, const Gpu& gpu) {
  const double passes = kernel.bytes / (ByteRate(kernel, gpu) * 1e9);
  if (kernel.flops == 0) return kStartSeconds + passes;
  const double arithmetic = kernel.flops / (ArithmeticRate(kernel.kind, gpu) * 1e12);
  return kStartOfProductSeconds + std::max(arithmetic, passes);
}

double HostSeconds(const Entry& entry) {
  const auto* kernel = std::get_if<Kernel>(&entry.what);
  if (kernel == nullptr) return kEventSeconds;
  // Several of these make one of Inductor's kernels.
  return kernel->name == "fused" ? kLaunchSeconds / 4 : kLaunchSeconds;
}

}  // namespace heddle::forecast
