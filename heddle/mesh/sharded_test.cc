// These tests hold for any number of processes. tests/processes_test.cc runs them under mpirun.

#include "heddle/testing/sharded.h"

#include <cmath>
#include <cstdlib>
#include <numeric>

#include "heddle/comm/processes.h"
#include "heddle/core/random.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/matmul.h"
#include "heddle/kernels/normalise.h"
#include "heddle/kernels/reduce.h"
#include "heddle/mesh/collectives.h"
#include "heddle/mesh/layers.h"
#include "heddle/mesh/ops.h"
#include "heddle/mesh/replicas.h"

namespace heddle::testing {
namespace {

using ::testing::ElementsAre;

constexpr std::array kReductions{ReduceOp::kSum, ReduceOp::kAvg, ReduceOp::kMax, ReduceOp::kMin};

// A value on one device, and the same on the mesh.
struct Pair {
  Tensor whole;
  DTensor sharded;
};

class Chance : public Random {
 public:
  using Random::Random;

  // A process that is alone spreads the ranks over twins of its device.
  DeviceMesh Mesh(Device& device) {
    Shape sizes(Between(1, 3));
    for (int64_t& size : sizes) size = Between(1, sizes.size() > 2 ? 3 : 5);
    const auto twins = static_cast<int>(Between(1, 3));
    return DeviceMesh(MeshShape(sizes),
                      {.devices = TwinsOf(device, ProcessCount() > 1 ? 1 : twins)});
  }

  Placements Placed(const DeviceMesh& mesh, size_t dims) {
    const ReduceOp family = Pick(kReductions);
    Placements placements;
    for (int axis = 0; axis < mesh.shape().ndim(); ++axis) {
      const int64_t kind = Between(0, dims > 0 ? 3 : 1);
      const ReduceOp op = Commute(family, ReduceOp::kSum) ? kReductions[Between(0, 1)] : family;
      placements.push_back(kind == 0   ? Placement::Replicate()
                           : kind == 1 ? Placement::Partial(op)
                                       : Placement::Shard(Dim(dims)));
    }
    return placements;
  }

  int Dim(size_t dims) { return static_cast<int>(Between(0, static_cast<int64_t>(dims) - 1)); }

  Pair Value(const DeviceMesh& mesh, const Shape& shape) {
    const Tensor whole = RandomNormal(LogicalGpu::Host(), shape, DType::kF64, Next());
    return {whole, WithUnequalTerms(whole, mesh, Placed(mesh, shape.size()))};
  }

  Shape Sizes(int64_t dims, int64_t least) {
    Shape shape(dims);
    for (int64_t& size : shape) size = Between(least, 7);
    return shape;
  }

  // One random operation, on both.
  Pair Step(const Pair& x) {
    const DeviceMesh& mesh = x.sharded.mesh();
    const Shape& shape = x.whole.shape();
    const auto both = [](const auto& operation, const auto&... operands) {
      return Pair{operation(operands.whole...), operation(operands.sharded...)};
    };
    const int dim = Dim(shape.size());
    const int other_dim = Dim(shape.size());
    const auto binary =
        Pick(std::array{BinaryOp::kAdd, BinaryOp::kSubtract, BinaryOp::kMultiply, BinaryOp::kMax});
    const ReduceOp reduction = Pick(kReductions);
    switch (Between(0, 12)) {
      case 0:
        return both([](const auto& a) { return Map(UnaryOp::kSilu, a); }, x);
      case 1:
        return both([&](const auto& a) { return Map(BinaryOp::kDivide, Map(binary, a, 0.75), 3); },
                    x);
      case 2: {
        Shape other(shape.begin() + dim, shape.end());
        for (int64_t& size : other) size = Between(0, 3) == 0 ? 1 : size;
        return both([&](const auto& a, const auto& b) { return Map(binary, b, a); }, x,
                    Value(mesh, other));
      }
      case 3:
        return both([&](const auto& a) { return Reduce(reduction, a, dim); }, x);
      case 4:
        return both(
            [&](const auto& a) { return a / (Map(UnaryOp::kAbs, Reduce(reduction, a)) + 1); }, x);
      case 5:
        return both([&](const auto& a) { return Softmax(a, dim); }, x);
      case 6:
        return both([](const auto& a, const auto& w) { return RmsNorm(a, w, 0.01); }, x,
                    Value(mesh, {shape.back()}));
      case 7:
        return both([&](const auto& a) { return a.Transpose(dim, other_dim); }, x);
      case 8: {
        Shape to = shape;
        const int64_t factor = std::gcd(to[dim], Between(2, 6));
        to[dim] /= factor;
        to[other_dim] *= factor;
        if (to.size() < 4 && Between(0, 1) == 0) to.insert(to.begin() + dim, 1);
        return {Contiguous(x.whole).Reshape(to), x.sharded.Reshape(to)};
      }
      case 9: {
        const int64_t start = Between(0, shape[dim] / 2);
        return both([&](const auto& a) { return a.Slice(dim, start, shape[dim] - start); }, x);
      }
      case 10: {
        Shape other(shape.begin() + std::min<int64_t>(dim, std::ssize(shape) - 2), shape.end() - 2);
        other.insert(other.end(), {shape.back(), Between(1, 7)});
        return both([](const auto& a, const auto& b) { return Matmul(a, b); }, x,
                    Value(mesh, other));
      }
      case 11: {
        const Shape up{shape.back(), Between(1, 9)};
        const Pair weights[] = {Value(mesh, up), Value(mesh, up), Value(mesh, {up[1], 4})};
        return both([](const auto&... operands) { return GatedMlp(operands...) * 0.1; }, x,
                    weights[0], weights[1], weights[2]);
      }
      default:
        return {x.whole, Redistribute(x.sharded, Placed(mesh, shape.size()))};
    }
  }
};

// Crossings between processes that share a GPU take milliseconds each.
int Rounds(int alone) {
  return ProcessCount() == 1 ? alone : CudaDeviceCount() > 0 ? alone / 25 : alone / 4;
}

double ToleranceFor(const Tensor& expected) {
  if (expected.numel() == 0) return 0;
  return 1e-9 * (1 + ToValues(Reduce(ReduceOp::kMax, Map(UnaryOp::kAbs, expected)))[0]);
}

HEDDLE_TEST_ON_EACH_DEVICE(Sharded);

TEST_P(Sharded, AnyPlacementsLeadToAnyOthers) {
  Chance chance(1);
  for (int round = 0; round < Rounds(600); ++round) {
    const DeviceMesh mesh = chance.Mesh(device());
    const Pair x = chance.Value(mesh, chance.Sizes(chance.Between(0, 3), round % 8 == 0 ? 0 : 1));
    const Placements to = chance.Placed(mesh, x.whole.ndim());
    ASSERT_TRUE(Holds(Redistribute(x.sharded, to), x.whole, 1e-12))
        << x.whole.Describe() << " from " << FormatPlacements(x.sharded.placements()) << " on "
        << mesh.shape().ToString();
  }
}

TEST_P(Sharded, ChainsOfOperationsEqualOneDevice) {
  Chance chance(2);
  for (int round = 0; round < Rounds(200); ++round) {
    const DeviceMesh mesh = chance.Mesh(device());
    Pair x = chance.Value(mesh, chance.Sizes(chance.Between(2, 3), 1));
    for (int step = 0; step < 6; ++step) {
      x = chance.Step(x);
      ASSERT_TRUE(Holds(x.sharded, x.whole, ToleranceFor(x.whole)))
          << "round " << round << ", step " << step;
    }
  }
}

TEST_P(Sharded, AttentionSplitsBatchQueriesAndGroupedHeads) {
  Chance chance(3);
  for (int round = 0; round < Rounds(150); ++round) {
    const DeviceMesh mesh = chance.Mesh(device());
    const Shape keys = chance.Sizes(4, 1);
    const Pair q = chance.Value(
        mesh, {keys[0], chance.Between(1, 9), keys[2] * chance.Between(1, 3), keys[3]});
    const Pair k = chance.Value(mesh, keys);
    const Pair v = chance.Value(mesh, keys);
    const AttentionOptions options{.causal = round % 2 == 0};
    ASSERT_TRUE(Holds(Attention(q.sharded, k.sharded, v.sharded, options),
                      Attention(q.whole, k.whole, v.whole, options), 1e-11))
        << "round " << round;
  }
}

TEST_P(Sharded, EveryTypeReducesAcrossAnUnevenMesh) {
  const DeviceMesh mesh(MeshShape({5}), {.devices = TwinsOf(device(), ProcessCount() > 1 ? 1 : 2)});
  if (const char* expected = std::getenv("HEDDLE_TEST_TRANSPORT")) {
    EXPECT_EQ(mesh.transport(), expected);
  }
  for (int type = 0; type <= static_cast<int>(DType::kBool); ++type) {
    // Three rows leave two ranks empty.
    const auto dtype = static_cast<DType>(type);
    const Tensor whole =
        Cast(Iota(LogicalGpu::Host(), {3, 4}) * (dtype >= DType::kU8 ? 1 : -1), dtype);
    const DTensor x = DTensor::Distribute(whole, mesh, {Placement::Shard(0)});
    for (const ReduceOp op : kReductions) {
      if (op == ReduceOp::kAvg && !IsFloat(dtype)) continue;
      const DTensor reduced = Reduce(op, x, 0);
      EXPECT_TRUE(Holds(reduced, Reduce(op, whole, 0), 1e-6)) << Name(dtype) << " " << Name(op);
    }
  }
}

TEST_P(Sharded, APartialIsNeverTakenForItsValue) {
  const DeviceMesh mesh(MeshShape({4}), {.devices = {&device()}});
  const auto terms = [&](DType dtype, double term) {
    return DTensor::FromLocal(
        std::vector(mesh.local_ranks().size(), Full(LogicalGpu::Host(), {1}, dtype, term)), mesh,
        {Placement::Partial()});
  };
  const DTensor x = terms(DType::kF32, 0.5);
  EXPECT_THAT(ToValues(x + 1), ElementsAre(3));
  EXPECT_THAT((x * 2 + 1 + x).placements(), ElementsAre(Placement::Partial()));
  EXPECT_THAT(ToValues(x * x), ElementsAre(4));
  EXPECT_THAT(ToValues(Map(UnaryOp::kSquare, x)), ElementsAre(4));
  EXPECT_THAT(ToValues(Cast(x, DType::kI32)), ElementsAre(2));
  EXPECT_THAT(ToValues(Cast(terms(DType::kI8, 100), DType::kF32)), ElementsAre(400 - 512));
  EXPECT_THAT(ToValues(terms(DType::kBool, 1) + 1), ElementsAre(2));
  EXPECT_THAT(ToValues(Map(BinaryOp::kDivide, x + -0.5, 0)), ElementsAre(INFINITY));
}

TEST_P(Sharded, MegatronsPlacementsNeedNoExtraCollective) {
  const DeviceMesh mesh(MeshShape({2, 2}), {.devices = {&device()}});
  const auto make = [&](const Shape& shape, const char* placements) {
    return DTensor::Distribute(Iota(mesh.gpu(3), shape), mesh, ParsePlacements(placements));
  };
  const DTensor columns = Matmul(make({2, 3, 4}, "S0,R"), make({4, 8}, "R,S1"));
  EXPECT_EQ(FormatPlacements(columns.placements()), "S0,S2");
  EXPECT_EQ(FormatPlacements(columns.Reshape({6, 2, 4}).placements()), "S0,S1");
  EXPECT_EQ(columns.Reshape({6, 2, 4}).local(1).data(), columns.local(1).data());
  EXPECT_EQ(FormatPlacements(Matmul(columns, make({8, 4}, "R,S0")).placements()), "S0,Psum");
  EXPECT_TRUE(Holds(make({5, 3}, "Psum,S0"), Iota(LogicalGpu::Host(), {5, 3})));
  EXPECT_REFUSED(Matmul(columns, columns), "cannot multiply [2, 3, 8] by [2, 3, 8]");
  const DeviceMesh other(MeshShape({2, 2}), {.devices = {&device()}});
  EXPECT_REFUSED(columns + DTensor(other, {8}, DType::kF32, ParsePlacements("R,R")),
                 "different meshes");
}

TEST_P(Sharded, ReplicasThatDifferAreFoundByRankAndIndex) {
  const DeviceMesh mesh(MeshShape({3, 2}), {.devices = {&device()}});
  const DTensor x =
      DTensor::Distribute(Iota(LogicalGpu::Host(), {2, 6}), mesh, ParsePlacements("R,S1"));
  EXPECT_FALSE(FindReplicaMismatch(x));
  Fill(x.local(1).Slice({1, 1}, {1, 2}), -1);
  EXPECT_EQ(
      FindReplicaMismatch(x).value().Describe(),
      "rank 1 has -1 at [1, 4], where its replica on rank 3 has 10; they differ in 2 elements");
  EXPECT_EQ(FindReplicaMismatch(x, 11.5).value().index, (Shape{1, 5}));
  EXPECT_FALSE(FindReplicaMismatch(Broadcast(x, MeshAxis(0), 2)));
}

TEST_P(Sharded, LinearLayersAddTheirBiasOnce) {
  const DeviceMesh mesh(MeshShape({3}), {.devices = {&device()}});
  const LogicalGpu& host = LogicalGpu::Host();
  const Tensor x = Iota(host, {4, 2});
  const Tensor up = Iota(host, {2, 7});
  const Tensor down = Iota(host, {7, 5});
  const DTensor hidden = ColumnParallelLinear(mesh, MeshAxis(0), up, Iota(host, {7}))
                             .Forward(DTensor::Distribute(x, mesh, {Placement::Shard(0)}));
  for (const Placement output : ParsePlacements("R,S0,Psum")) {
    const DTensor y =
        RowParallelLinear(mesh, MeshAxis(0), down, Iota(host, {5})).Forward(hidden, output);
    EXPECT_THAT(y.placements(), ElementsAre(output));
    EXPECT_TRUE(Holds(y, Matmul(Matmul(x, up) + Iota(host, {7}), down) + Iota(host, {5})));
  }
}

TEST_P(Sharded, ATransformerBlockEqualsItsPlainForm) {
  const LogicalGpu& host = LogicalGpu::Host();
  for (const auto& [dtype, tolerance] : {std::pair{DType::kF32, 1e-4}, {DType::kBF16, 0.13}}) {
    const BlockWeights w = BlockWeights::Random(host, 48, 16, 50, dtype, 1);
    const Tensor x = RandomNormal(host, {3, 10, 48}, dtype, 2);
    const auto heads = [&](const Tensor& weight) {
      return Matmul(RmsNorm(x, w.attention_norm), weight).Reshape({3, 10, weight.size(1) / 8, 8});
    };
    const Tensor attended =
        x +
        Matmul(Attention(heads(w.q), heads(w.k), heads(w.v), {.causal = true}).Reshape(x.shape()),
               w.out);
    const Tensor expected =
        attended + GatedMlp(RmsNorm(attended, w.mlp_norm), w.gate, w.up, w.down);
    for (const auto& [shape, placements] :
         {std::pair{"2x2", "S0,R"}, {"2x4", "S0,S1"}, {"2x3", "S1,R"}}) {
      const DeviceMesh mesh(MeshShape::Parse(shape), {.devices = {&device()}});
      const DTensor y = TransformerBlock(mesh, MeshAxis(1), w, {.head_dim = 8})
                            .Forward(DTensor::Distribute(x, mesh, ParsePlacements(placements)));
      EXPECT_EQ(FormatPlacements(y.placements()), placements);
      EXPECT_TRUE(Holds(y, expected, tolerance)) << shape;
    }
  }
}

}  // namespace
}  // namespace heddle::testing
