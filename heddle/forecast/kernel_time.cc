#include "heddle/forecast/kernel_time.h"

#include <algorithm>

#include "heddle/core/error.h"

namespace heddle::forecast {
namespace {

// The figures here were fitted to PyTorch's profiles of training steps on an H100.
constexpr double kStartSeconds = 2e-6;
constexpr double kStartOfProductSeconds = 5e-6;
constexpr double kLaunchSeconds = 10e-6;
constexpr double kShareOfStreaming = 0.87;
constexpr double kShareOfStrided = 0.5;

// In TFLOP/s.
double ArithmeticRate(std::string_view kind, const Gpu& gpu) {
  const double gemm = gpu.tensor_rate * gpu.gemm_share;
  const double attention = gpu.tensor_rate * gpu.attention_share;
  // Older kernels lack Hopper's instructions, so later GPUs run them at a smaller share.
  const double old_share = gpu.major < 9 ? 1 : 0.6;
  if (kind == "gemm_16") return gemm;
  if (kind == "gemm_8") return gemm * 1.8;
  if (kind == "gemm_tf32") return gemm / 2;
  if (kind == "gemm_f32") return gpu.f32_rate * 0.75;
  if (kind == "gemm_unaligned") return gemm * old_share * 0.3;
  if (kind == "attention") return attention;
  if (kind == "attention_without_cudnn") return attention * old_share;
  if (kind == "attention_f32") return attention * old_share * 0.11;
  if (kind == "convolution_16") return gemm * 0.4;
  if (kind == "convolution_tf32") return gemm * 0.2;
  throw Error("a rank's trace has a kernel of the unknown kind " + std::string(kind));
}

// In GB/s.
double ByteRate(std::string_view kind, const Gpu& gpu) {
  if (kind == "pcie" || kind == "to_host") return gpu.pcie_rate;
  return gpu.memory_rate * (kind == "strided" ? kShareOfStrided : kShareOfStreaming);
}

}  // namespace

double KernelSeconds(const Kernel& kernel, const Gpu& gpu) {
  const double passes = kernel.bytes / (ByteRate(kernel.kind, gpu) * 1e9);
  if (kernel.flops == 0) return kStartSeconds + passes;
  const double arithmetic = kernel.flops / (ArithmeticRate(kernel.kind, gpu) * 1e12);
  return kStartOfProductSeconds + std::max(arithmetic, passes);
}

double HostSeconds(const Kernel& kernel) {
  // Several of these make one of Inductor's kernels.
  return kernel.name == "fused" ? kLaunchSeconds / 2 : kLaunchSeconds;
}

}  // namespace heddle::forecast
