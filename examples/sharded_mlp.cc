// A gated MLP on a 2x4 mesh: tokens split along "dp", the inner dimension along "tp".
#include <iostream>

#include "heddle/heddle.h"

int main() {
  using heddle::DTensor;
  const heddle::DeviceMesh mesh(heddle::MeshShape::Parse("dp=2,tp=4"));
  const auto random = [&](const heddle::Shape& shape, uint64_t seed) {
    return heddle::RandomNormal(mesh.gpu(0), shape, heddle::DType::kF32, seed) * 0.2;
  };
  const auto spread = [&](const heddle::Tensor& whole, const char* placements) {
    return DTensor::Distribute(whole, mesh, heddle::ParsePlacements(placements));
  };
  const heddle::Tensor x = random({10, 32}, 1);
  const heddle::Tensor gate = random({32, 50}, 2);
  const heddle::Tensor up = random({32, 50}, 3);
  const heddle::Tensor down = random({50, 32}, 4);
  const DTensor parts[] = {spread(x, "S0,R"), spread(gate, "R,S1"), spread(up, "R,S1"),
                           spread(down, "R,S0")};
  parts[1].PrintSlices(std::cout);

  std::vector<heddle::Tensor> terms;
  for (int rank = 0; rank < mesh.ranks(); ++rank) {
    terms.push_back(GatedMlp(parts[0].local(rank), parts[1].local(rank), parts[2].local(rank),
                             parts[3].local(rank)));
  }
  const DTensor out = AllReduce(DTensor::FromLocal(terms, mesh, heddle::ParsePlacements("S0,Psum")),
                                mesh.Axis("tp"));

  const heddle::Tensor error =
      Map(heddle::UnaryOp::kAbs, out.Gather(mesh.gpu(0)) - GatedMlp(x, gate, up, down));
  const double largest = ToValues(Reduce(heddle::ReduceOp::kMax, error))[0];
  std::cout << "largest difference from one GPU: " << largest << '\n';
  return largest < 1e-5 ? 0 : 1;
}
