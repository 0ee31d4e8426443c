// A transformer block with data, tensor and sequence parallelism, beside the same on one rank. It
// runs alone or under mpirun. Usage: example_transformer_block [TRACE.json]
#include <iostream>

#include "heddle/heddle.h"

int main(int argc, char** argv) {
  using namespace heddle;  // NOLINT(google-build-using-namespace)
  const LogicalGpu& host = LogicalGpu::Host();
  const BlockWeights weights = BlockWeights::Random(host, /*hidden=*/256, /*kv_width=*/128,
                                                    /*inter=*/700, DType::kF32, /*seed=*/1);
  const Tensor x = RandomNormal(host, {4, 50, 256}, DType::kF32, 2);
  const auto run = [&](const char* shape) {
    const DeviceMesh mesh(MeshShape::Parse(shape));
    if (ProcessIndex() == 0) std::cout << shape << " communicates by " << mesh.transport() << '\n';
    const TransformerBlock block(mesh, mesh.Axis("tp"), weights, {.head_dim = 32});
    // The batch is split along "dp". Between the layers, so are the tokens along "tp".
    return block.Forward(DTensor::Distribute(x, mesh, ParsePlacements("S0,S1"))).Gather();
  };
  const Tensor expected = run("dp=1,tp=1");
  const Trace trace;
  const Tensor error = run("dp=2,tp=4") - expected;
  if (argc > 1) trace.Save(argv[1]);

  const double largest = ToValues(Reduce(ReduceOp::kMax, Map(UnaryOp::kAbs, error)))[0];
  if (ProcessIndex() == 0) std::cout << "largest difference from one rank: " << largest << '\n';
  return largest < 1e-4 ? 0 : 1;
}
