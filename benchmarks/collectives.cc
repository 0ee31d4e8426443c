// All-reduce among 8 logical GPUs, beside a plain copy of as many bytes.
// Rates count bytes read plus bytes written.

#include "heddle/comm/collectives.h"

#include "benchmarks/timing.h"
#include "heddle/kernels/elementwise.h"
#include "heddle/mesh/device_mesh.h"

namespace heddle {
namespace {

constexpr int kRanks = 8;
constexpr int64_t kLarge = 64 << 20;

// On the CPU this is memcpy on every thread of the pool; on a GPU, cudaMemcpyAsync.
void PlainCopy(benchmark::State& state, DeviceKind kind) {
  Device* device = DeviceFor(state, kind);
  if (device == nullptr) return;
  const LogicalGpu gpu(*device);
  const Tensor from = Full(gpu, {kRanks * kLarge / 4}, DType::kF32, 0.3);
  const Tensor to(gpu, from.shape(), from.dtype());
  TimeCalls(
      state, kind == DeviceKind::kCuda ? 10 : 1,
      [&] { gpu.stream().CopyBytes(to.data(), from.data(), from.bytes()); },
      [&] { gpu.stream().Synchronize(); });
  state.SetBytesProcessed(state.iterations() * 2 * from.bytes());
}

// Small calls are timed one by one, until every rank has its result.
void AllReduce(benchmark::State& state, DeviceKind kind, DType dtype, int64_t bytes,
               bool in_place) {
  Device* device = DeviceFor(state, kind);
  if (device == nullptr) return;
  const DeviceMesh mesh(MeshShape({kRanks}), {.devices = {device}});
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  for (const LogicalGpu& gpu : mesh.gpus()) {
    inputs.emplace_back(gpu, Shape{bytes / SizeOf(dtype)}, dtype);
    const Tensor rows = inputs.back().Reshape({inputs.back().numel() / 1024, 1024});
    MapInto(UnaryOp::kIdentity, RandomNormal(gpu, {1024}, dtype, inputs.size()), rows);
    outputs.push_back(in_place ? inputs.back() : Tensor(gpu, inputs.back().shape(), dtype));
  }
  // In place, a sum would grow to infinity; the mean does the same work.
  const ReduceOp op = in_place ? ReduceOp::kAvg : ReduceOp::kSum;
  TimeCalls(
      state, kind == DeviceKind::kCuda && bytes == kLarge ? 10 : 1,
      [&] { comm::AllReduce(inputs, outputs, op); }, [&] { mesh.Synchronize(); });
  state.SetBytesProcessed(state.iterations() * 2 * kRanks * bytes);
}

const bool kRegistered = [] {
  for (const DeviceKind kind : {DeviceKind::kCpu, DeviceKind::kCuda}) {
    const auto add = [&](const std::string& name, int iterations, auto run, auto... arguments) {
      benchmark::RegisterBenchmark((std::string(Name(kind)) + "/" + name).c_str(), run, kind,
                                   arguments...)
          ->Apply(Repeated)
          ->Iterations(iterations);
    };
    add("copy/512MiB", 3, PlainCopy);
    add("all_reduce/f32/64MiB/in_place", 3, AllReduce, DType::kF32, kLarge, true);
    add("all_reduce/f32/64MiB", 3, AllReduce, DType::kF32, kLarge, false);
    add("all_reduce/bf16/64MiB", 3, AllReduce, DType::kBF16, kLarge, false);
    add("all_reduce/f32/4KiB", 500, AllReduce, DType::kF32, int64_t{4096}, false);
  }
  return true;
}();

}  // namespace
}  // namespace heddle
