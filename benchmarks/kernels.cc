// heddle's GPU kernels in bf16. kernels.py times PyTorch's on the shapes that these names give.

#include <fmt/core.h>

#include "benchmarks/timing.h"
#include "heddle/kernels/attention.h"
#include "heddle/kernels/matmul.h"

namespace heddle {
namespace {

constexpr int kBatch = 10;

void TimeAttention(benchmark::State& state, const Shape& shape, bool causal) {
  Device* device = DeviceFor(state, DeviceKind::kCuda);
  if (device == nullptr) return;
  const LogicalGpu gpu(*device);
  const Tensor q = RandomNormal(gpu, shape, DType::kBF16, 1);
  const Tensor k = RandomNormal(gpu, shape, DType::kBF16, 2);
  const Tensor v = RandomNormal(gpu, shape, DType::kBF16, 3);
  TimeCalls(
      state, kBatch, [&] { static_cast<void>(Attention(q, k, v, {causal})); },
      [&] { gpu.stream().Synchronize(); });
}

void TimeMlp(benchmark::State& state, int64_t tokens, int64_t hidden, int64_t inter) {
  Device* device = DeviceFor(state, DeviceKind::kCuda);
  if (device == nullptr) return;
  const LogicalGpu gpu(*device);
  const Tensor x = RandomNormal(gpu, {tokens, hidden}, DType::kBF16, 1);
  const Tensor gate = RandomNormal(gpu, {hidden, inter}, DType::kBF16, 2) * 0.02;
  const Tensor up = RandomNormal(gpu, {hidden, inter}, DType::kBF16, 3) * 0.02;
  const Tensor down = RandomNormal(gpu, {inter, hidden}, DType::kBF16, 4) * 0.02;
  TimeCalls(
      state, kBatch, [&] { static_cast<void>(GatedMlp(x, gate, up, down)); },
      [&] { gpu.stream().Synchronize(); });
}

const bool kRegistered = [] {
  for (const Shape& s : {Shape{4, 4096, 16, 128}, Shape{4, 4096, 32, 64}, Shape{4, 4001, 16, 128},
                         Shape{4, 4096, 8, 256}}) {
    for (const bool causal : {false, true}) {
      const std::string name =
          fmt::format("kernel/attention/{},{},{},{},{:d}", s[0], s[1], s[2], s[3], causal);
      benchmark::RegisterBenchmark(name.c_str(), TimeAttention, s, causal)
          ->Apply(Repeated)
          ->Iterations(1);
    }
  }
  for (const int64_t tokens : {16, 4096}) {
    benchmark::RegisterBenchmark(fmt::format("kernel/mlp/{},4096,14336", tokens).c_str(), TimeMlp,
                                 tokens, 4096, 14336)
        ->Apply(Repeated)
        ->Iterations(1);
  }
  return true;
}();

}  // namespace
}  // namespace heddle
