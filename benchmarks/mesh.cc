// A transformer block on one rank and on many, and an all-reduce as the ranks grow.
// benchmarks/mesh.py runs these beside PyTorch.

#include <fmt/format.h>
#include <malloc.h>

#include "benchmarks/timing.h"
#include "heddle/kernels/elementwise.h"
#include "heddle/mesh/collectives.h"
#include "heddle/mesh/layers.h"

namespace heddle {
namespace {

struct Model {
  Shape input;
  int64_t inter;
  int64_t head_dim;
};

void Block(benchmark::State& state, const Model& model, const char* shape, const char* placements) {
  if (DeviceFor(state, DeviceKind::kCuda) == nullptr) return;
  const DeviceMesh mesh(MeshShape::Parse(shape));
  const int64_t hidden = model.input[2];
  const TransformerBlock block(
      mesh, MeshAxis(1),
      BlockWeights::Random(mesh.gpu(0), hidden, hidden, model.inter, DType::kBF16, 1),
      {.head_dim = model.head_dim});
  const DTensor x = DTensor::Distribute(RandomNormal(mesh.gpu(0), model.input, DType::kBF16, 2),
                                        mesh, ParsePlacements(placements));
  TimeCalls(
      state, 1, [&] { benchmark::DoNotOptimize(block.Forward(x)); }, [&] { mesh.Synchronize(); });
}

int64_t HeapBytes() { return static_cast<int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd); }

// `heap` counts the mesh, the inputs and the outputs.
void Scaling(benchmark::State& state, int ranks) {
  const int64_t before = HeapBytes();
  const DeviceMesh mesh(MeshShape({ranks}), {.devices = {&CpuDevice()}});
  const DTensor x =
      DTensor::Distribute(RandomNormal(LogicalGpu::Host(), {64 << 10}, DType::kF32, 1), mesh,
                          {Placement::Partial(ReduceOp::kAvg)});
  std::optional<DTensor> mean;
  TimeCalls(
      state, 1, [&] { mean = AllReduce(x, MeshAxis(0)); }, [&] { mesh.Synchronize(); });
  state.counters["heap"] = static_cast<double>(HeapBytes() - before);
}

const bool kRegistered = [] {
  const auto add = [](const std::string& name, auto run, const auto&... arguments) {
    benchmark::RegisterBenchmark(name.c_str(),
                                 [=](benchmark::State& state) { run(state, arguments...); })
        ->Apply(Repeated)
        ->Iterations(5);
  };
  const Model large{{1, 4096, 4096}, 14336, 128};
  add("block/large/1_rank", Block, large, "1x1", "R,R");
  add("block/large/8_ranks", Block, large, "1x8", "R,R");
  add("block/large/8_ranks_sequence_parallel", Block, large, "1x8", "R,S1");
  add("block/small/64_ranks", Block, Model{{8, 64, 256}, 1024, 32}, "8x8", "S0,R");
  for (const int ranks : {64, 128, 320, 640, 4096})
    add(fmt::format("scaling/256KiB/{}_ranks", ranks), Scaling, ranks);
  return true;
}();

}  // namespace
}  // namespace heddle
