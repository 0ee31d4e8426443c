#include "heddle/mesh/dtensor.h"

#include <sstream>

#include "heddle/core/random.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/elementwise.h"
#include "heddle/mesh/collectives.h"
#include "heddle/testing/testing.h"

namespace heddle {
namespace {

using ::testing::ElementsAre;
using testing::Iota;
using testing::Near;

TEST(MeshShape, GroupsRunAlongNamedAxes) {
  const MeshShape mesh = MeshShape::Parse("pp=2,dp=3,tp=2");
  EXPECT_THAT(mesh.Group({mesh.Axis("dp")}, 9), ElementsAre(7, 9, 11));
  EXPECT_THAT(mesh.Group({mesh.Axis("tp"), mesh.Axis("pp")}, 2), ElementsAre(2, 8, 3, 9));
  EXPECT_EQ(mesh.Groups({mesh.Axis("tp")}).size(), 6U);
  EXPECT_REFUSED(mesh.Axis("ep"), "pp, dp, tp");
  EXPECT_REFUSED(MeshShape::Parse("2x0"), "axis 1 has size 0");
  EXPECT_REFUSED(MeshShape::Parse("2x"), "like 2x4");
  EXPECT_REFUSED(MeshShape::Parse("4294967296x4294967296"), "too many ranks");
  EXPECT_REFUSED(MeshShape::Parse("a=2,a=2"), "name of its own");
}

TEST(Layout, UnevenAndNestedSplitsFollowPyTorch) {
  const Layout five(MeshShape({4}), {5}, ParsePlacements("S0"));
  EXPECT_EQ(five.BoxOf(2), (Box{{4}, {1}}));
  EXPECT_EQ(five.BoxOf(3), (Box{{5}, {0}}));
  const Layout nested(MeshShape({2, 2}), {4, 5}, ParsePlacements("S-1,S1"));
  EXPECT_EQ(nested.BoxOf(1), (Box{{0, 2}, {4, 1}}));
  EXPECT_EQ(nested.BoxOf(3), (Box{{0, 4}, {4, 1}}));
  EXPECT_REFUSED(Layout(MeshShape({2}), {4, 4}, ParsePlacements("S2")), "splits dim 2");
  EXPECT_REFUSED(Layout(MeshShape({2, 2}), {4}, ParsePlacements("Psum,Pmax")), "order");
}

HEDDLE_TEST_ON_EACH_DEVICE(DTensors);

TEST_P(DTensors, SubMeshesShareTheirParentsGpus) {
  const DeviceMesh mesh(MeshShape::Parse("dp=2,tp=4"), {.devices = {&CpuDevice(), &device()}});
  EXPECT_EQ(&mesh.gpu(3).device(), &CpuDevice());
  EXPECT_EQ(&mesh.gpu(4).device(), &device());
  const DeviceMesh row = mesh.SubMesh({mesh.Axis("tp")}, 6);
  EXPECT_EQ(row.shape(), MeshShape::Parse("tp=4"));
  EXPECT_EQ(row.gpu(0), mesh.gpu(4));
  const Tensor whole = Iota(LogicalGpu::Host(), {5, 6});
  EXPECT_TRUE(Near(DTensor::Distribute(whole, mesh, ParsePlacements("S1,S0")).Gather(), whole));
}

TEST_P(DTensors, RandomLayoutsKeepTheirValueThroughEveryMove) {
  Random random(3);
  int moves = 0;
  for (int round = 0; round < 60; ++round) {
    Shape sizes(random.Between(1, 4));
    for (int64_t& size : sizes) size = random.Between(1, sizes.size() > 2 ? 2 : 4);
    const DeviceMesh mesh(MeshShape(sizes), {.devices = {&device()}});
    const Tensor whole = Iota(gpu(), {random.Between(0, 7), random.Between(1, 9)});
    const Placement partial = Placement::Partial(
        random.Pick(std::array{ReduceOp::kSum, ReduceOp::kAvg, ReduceOp::kMax, ReduceOp::kMin}));
    Placements placements;
    for (size_t i = 0; i < sizes.size(); ++i)
      placements.push_back(random.Pick(
          std::array{Placement::Replicate(), Placement::Shard(0), Placement::Shard(1), partial}));
    SCOPED_TRACE(whole.Describe() + FormatPlacements(placements) + " on " +
                 mesh.shape().ToString());
    const DTensor x = DTensor::Distribute(whole, mesh, placements);
    ASSERT_TRUE(Near(x.Gather(), whole));
    std::vector<Tensor> pieces;
    for (int rank = 0; rank < mesh.ranks(); ++rank) pieces.push_back(x.local(rank));
    ASSERT_EQ(DTensor::FromLocal(pieces, mesh, placements).shape(), whole.shape());

    const auto dim = static_cast<int>(random.Between(0, 1));
    const int64_t start = random.Between(0, whole.size(dim));
    const int64_t length = random.Between(0, whole.size(dim) - start);
    ASSERT_TRUE(Near(x.Slice(dim, start, length).Gather(), whole.Slice(dim, start, length)));

    const MeshAxis last(mesh.shape().ndim() - 1);
    const Placement from = placements.back();
    const std::vector<DTensor> moved =
        from.is_partial() ? std::vector{AllReduce(x, last), ReduceScatter(x, last, dim)}
        : from.is_shard() ? std::vector{AllGather(x, last), AllToAll(x, last, 1 - from.dim())}
                          : std::vector{Broadcast(x, last, static_cast<int>(sizes.back()) - 1)};
    for (const DTensor& y : moved) {
      ASSERT_TRUE(Near(y.Gather(), whole)) << FormatPlacements(y.placements());
      ++moves;
    }
  }
  EXPECT_GT(moves, 60);
}

TEST_P(DTensors, CollectivesRunAlongAnyAxis) {
  const DeviceMesh mesh(MeshShape({2, 3}), {.devices = {&device()}});
  std::vector<Tensor> terms;
  for (int rank = 0; rank < 6; ++rank) terms.push_back(Full(gpu(), {}, DType::kI32, 1 << rank));
  const DTensor x = DTensor::FromLocal(terms, mesh, ParsePlacements("Psum,Psum"));
  EXPECT_THAT(ToValues(AllReduce(x, MeshAxis(0)).local(4)), ElementsAre(2 + 16));
  EXPECT_THAT(ToValues(AllReduce(x, MeshAxis(1)).local(4)), ElementsAre(8 + 16 + 32));
  EXPECT_THAT(ToValues(x.Gather()), ElementsAre(63));
  EXPECT_REFUSED(AllGather(x, MeshAxis(0)), "must be sharded");
  const Tensor nine = Iota(gpu(), {9});
  const DTensor nested = DTensor::Distribute(nine, mesh, ParsePlacements("S0,S0"));
  EXPECT_THAT(ToValues(AllGather(nested, MeshAxis(0)).local(4)), ElementsAre(3, 4, 5));
}

TEST(DTensorsOnTheCpu, FourThousandRanksWorkInMemoryThatGrowsLinearly) {
  const DeviceMesh mesh(MeshShape({64, 64}), {.devices = {&CpuDevice()}});
  std::vector<Tensor> terms;
  for (int rank = 0; rank < mesh.ranks(); ++rank)
    terms.push_back(Full(mesh.gpu(rank), {128}, DType::kI64, rank));
  const DTensor sum = Redistribute(DTensor::FromLocal(terms, mesh, ParsePlacements("Psum,Psum")),
                                   ParsePlacements("R,R"));
  EXPECT_THAT(ToValues(sum.local(4095)), ::testing::Each(4096 * 4095 / 2));
  for (const LogicalGpu& gpu : mesh.gpus()) ASSERT_EQ(gpu.memory().peak, 2 * 128 * 8);
}

TEST_P(DTensors, PiecesThatDoNotFitAreRefused) {
  const DeviceMesh mesh(MeshShape({2}), {.devices = {&device()}, .memory_cap = 1024});
  EXPECT_REFUSED(
      DTensor::FromLocal({Iota(gpu(), {1}), Iota(gpu(), {4})}, mesh, ParsePlacements("S0")),
      "rank 0 has f32[1], but [5] as S0 on mesh 2 gives it f32[3]");
  EXPECT_THAT(testing::MessageOf<OutOfMemoryError>(
                  [&] { return DTensor(mesh, {1000}, DType::kF32, ParsePlacements("S0")); }),
              ::testing::HasSubstr("rank 0"));
  std::ostringstream slices;
  DTensor(mesh, {5, 2}, DType::kF32, ParsePlacements("S0")).PrintSlices(slices);
  EXPECT_THAT(slices.str(), ::testing::HasSubstr("[3:5, 0:2]  [2, 2]  " + device().name()));
}

}  // namespace
}  // namespace heddle
