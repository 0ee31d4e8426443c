#include "heddle/check/timing/limits.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "heddle/check/timing/views.h"
#include "heddle/core/sizes.h"
#include "heddle/core/statistics.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/matmul.h"

namespace heddle::check {
namespace {

constexpr int kCalls = 7;
constexpr int64_t kSideOnGpu = 4096;
constexpr int64_t kSideOnCpu = 1024;
// A copy's rate grows with its size, so it is measured near the kernel's own. A smaller copy would
// show the cost of a launch.
constexpr double kSmallestCopy = 16 << 20;
constexpr double kLargestCopy = 1 << 30;
// Reading alone is that much faster than copying.
constexpr double kMostShare = 1.1;

// The type whose products are timed, and how many times as fast the problem's own can be.
std::pair<DType, double> MeasuredType(const ops::Problem& problem, bool on_gpu) {
  DType narrowest = DType::kF64;
  for (int role = 0; role < problem.input_count(); ++role) {
    const ops::Role& input = problem.roles[role];
    if (!input.is_index() && SizeOf(input.dtype) < SizeOf(narrowest)) narrowest = input.dtype;
  }
  if (!on_gpu) return {DType::kF32, narrowest == DType::kF64 ? 0.5 : 1};
  if (SizeOf(narrowest) == 1) return {DType::kBF16, 2};
  if (narrowest == DType::kF16 || narrowest == DType::kBF16) return {narrowest, 1};
  return problem.precision.tf32 ? std::pair(DType::kBF16, 0.5) : std::pair(DType::kF32, 1.0);
}

}  // namespace

double Limits::MedianSeconds(const std::function<void()>& call) const {
  call();
  std::vector<double> seconds(kCalls);
  for (double& one : seconds) one = stopwatch_.Time(call).seconds;
  return Median(seconds);
}

double Limits::ProductRate(const ops::Problem& problem) {
  if (product_rate_) return *product_rate_;
  const LogicalGpu& gpu = stopwatch_.gpu();
  const bool on_gpu = gpu != LogicalGpu::Host();
  const auto [dtype, factor] = MeasuredType(problem, on_gpu);
  const int64_t side = on_gpu ? kSideOnGpu : kSideOnCpu;
  const Tensor a = RandomNormal(gpu, {2 * side, side}, dtype, 1);
  const Tensor b = RandomNormal(gpu, {side, side}, dtype, 2);
  double seconds = HUGE_VAL;
  for (const Tensor& right : {b, b.Transpose(0, 1)})
    seconds = std::min(seconds, MedianSeconds([&] { std::ignore = Matmul(a, right); }));
  const double rate = 4 * std::pow(static_cast<double>(side), 3) / seconds;
  rates_.push_back(fmt::format(
      "products in {} run at {}{}", Name(dtype), FormatRate(rate, "FLOP"),
      factor == 1
          ? ""
          : fmt::format(", and the kernel's type is taken to run at {} times that", factor)));
  return product_rate_.emplace(rate * factor);
}

double Limits::CopyRate(double bytes) {
  const auto size = static_cast<int64_t>(
      std::exp2(std::round(std::log2(std::clamp(bytes / 2, kSmallestCopy, kLargestCopy)))));
  if (copy_rates_.contains(size)) return copy_rates_.at(size);
  const LogicalGpu& gpu = stopwatch_.gpu();
  const Tensor from = RandomNormal(gpu, {size / SizeOf(DType::kF32)}, DType::kF32, 1);
  const Tensor to = Clone(from, gpu);
  const double seconds = std::min(MedianSeconds([&] { Copy(from, to); }),
                                  MedianSeconds([&] { MapInto(UnaryOp::kRelu, from, to); }));
  const double rate = 2 * static_cast<double>(size) / seconds;
  if (copy_rates_.empty())
    rates_.push_back(
        fmt::format("a copy of {} reads and writes {}", FormatBytes(size), FormatRate(rate, "B")));
  return copy_rates_[size] = rate;
}

void Limits::Apply(const ops::Problem& problem, Timing& timing) {
  const double by_memory = timing.bytes / CopyRate(timing.bytes);
  const double by_arithmetic = timing.operations > 0 ? timing.operations / ProductRate(problem) : 0;
  timing.is_bound_by_arithmetic = by_arithmetic > by_memory;
  // What a baseline has done can be done, as when it gathers a few rows of a large table.
  timing.limit_seconds =
      std::min(std::max(by_memory, by_arithmetic), timing.baseline_seconds.value_or(HUGE_VAL));
  timing.is_suspect = timing.limit_seconds / timing.seconds > kMostShare + 2 * timing.noise;
}

}  // namespace heddle::check
