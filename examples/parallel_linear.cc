// A column-parallel and a row-parallel layer on 64 logical GPUs. It runs alone or under mpirun.
#include <iostream>

#include "heddle/heddle.h"

int main() {
  using namespace heddle;  // NOLINT(google-build-using-namespace)
  const DeviceMesh mesh(MeshShape::Parse("dp=8,tp=8"));
  const auto random = [](const Shape& shape, uint64_t seed) {
    return RandomNormal(LogicalGpu::Host(), shape, DType::kF32, seed) * 0.2;
  };
  const Tensor x = random({30, 32}, 1), w_up = random({32, 100}, 2), w_down = random({100, 32}, 3);

  const ColumnParallelLinear up(mesh, mesh.Axis("tp"), w_up);
  const RowParallelLinear down(mesh, mesh.Axis("tp"), w_down);
  const DTensor tokens = DTensor::Distribute(x, mesh, ParsePlacements("S0,R"));
  const DTensor y = down.Forward(Map(UnaryOp::kGelu, up.Forward(tokens)));

  const Tensor error = y.Gather() - Matmul(Map(UnaryOp::kGelu, Matmul(x, w_up)), w_down);
  const double largest = ToValues(Reduce(ReduceOp::kMax, Map(UnaryOp::kAbs, error)))[0];
  if (ProcessIndex() == 0) std::cout << "largest difference from one device: " << largest << '\n';
  return largest < 1e-5 ? 0 : 1;
}
