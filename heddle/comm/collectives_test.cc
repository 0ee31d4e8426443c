#include "heddle/comm/collectives.h"

#include <cmath>
#include <future>

#include "heddle/core/random.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/elementwise.h"
#include "heddle/testing/testing.h"

namespace heddle {
namespace {

using testing::Iota;
using testing::Near;
using Tensors = std::vector<Tensor>;

// Ranks dealt in turn to `devices` twins of a device, with tensors made and checked through the
// host.
class Group {
 public:
  Group(Device& device, int ranks, int devices = 1) {
    const std::vector<Device*> twins = testing::TwinsOf(device, devices);
    for (int rank = 0; rank < ranks; ++rank) gpus.emplace_back(*twins[rank % devices], rank);
  }

  Tensors Each(const std::function<Tensor(int)>& make) const {
    Tensors tensors;
    for (const LogicalGpu& gpu : gpus)
      tensors.push_back(Clone(make(static_cast<int>(tensors.size())), gpu));
    return tensors;
  }

  Tensors Like(const Tensors& models) const {
    return Each([&](int rank) {
      return Full(LogicalGpu::Host(), models[rank].shape(), models[rank].dtype(), 99);
    });
  }

  // Pieces of random sizes, empty ones among them.
  Tensors Cut(const Tensor& whole, int dim, Random& random) const {
    int64_t start = 0;
    return Each([&](int rank) {
      const int64_t left = whole.size(dim) - start;
      const int64_t length =
          rank + 1 == std::ssize(gpus) ? left : random.Between(0, (left + 1) / 2);
      return whole.Slice(dim, std::exchange(start, start + length), length);
    });
  }

  std::vector<LogicalGpu> gpus;
};

void ExpectEqual(const Tensors& actual, const Tensors& expected) {
  for (size_t rank = 0; rank < actual.size(); ++rank)
    EXPECT_TRUE(Near(actual[rank], expected[rank])) << "rank " << rank;
}

HEDDLE_TEST_ON_EACH_DEVICE(Collectives);

TEST_P(Collectives, StorageTypesAreMovedButNotSummed) {
  for (const int devices : {1, 2}) {
    const Group group(device(), 2, devices);
    for (const DType dtype : {DType::kE4M3, DType::kU32}) {
      const Tensors pieces =
          group.Each([&](int rank) { return Iota(gpu(), {3}, dtype, 3 * rank); });
      const Tensors wholes = group.Each([&](int) { return Iota(gpu(), {6}, dtype); });
      const Tensors gathered = group.Like(wholes);
      comm::AllGather(pieces, gathered, 0);
      ExpectEqual(gathered, wholes);
      EXPECT_REFUSED(comm::AllReduce(pieces, pieces), "only for storage");
    }
  }
}

TEST_P(Collectives, RandomUnevenCasesMatchTheHost) {
  const LogicalGpu& host = LogicalGpu::Host();
  Random random(7);
  for (int round = 0; round < 90; ++round) {
    const Group group(device(), random.Pick(std::array{1, 2, 3, 7, 12}), 1 + round % 3);
    const DType dtype =
        random.Pick(std::array{DType::kF64, DType::kF32, DType::kF16, DType::kBF16, DType::kI8,
                               DType::kI16, DType::kI32, DType::kI64, DType::kBool});
    const Shape shape{random.Between(0, 9), random.Pick(std::array{1, 5, 32, 331})};
    const auto dim = static_cast<int>(random.Between(0, 1));
    const auto op = random.Pick(std::array{ReduceOp::kSum, ReduceOp::kMax, ReduceOp::kMin});
    SCOPED_TRACE(::testing::Message() << "round " << round);
    const Tensors terms = group.Each([&](int) {
      return Cast(Cast(RandomNormal(host, shape, DType::kF32, random.Next()) * 2, DType::kI8),
                  dtype);
    });
    Tensor total = To(terms[0], host);
    for (size_t rank = 1; rank < terms.size(); ++rank) {
      total = Map(op == ReduceOp::kSum   ? BinaryOp::kAdd
                  : op == ReduceOp::kMax ? BinaryOp::kMax
                                         : BinaryOp::kMin,
                  total, To(terms[rank], host));
    }
    const Tensors totals = group.Each([&](int) { return total; });
    const Tensors pieces = group.Cut(total, dim, random);
    const auto check = [&](const Tensors& expected,
                           const std::function<void(const Tensors&)>& collective) {
      const Tensors out = group.Like(expected);
      collective(out);
      ExpectEqual(out, expected);
    };
    check(totals, [&](const Tensors& out) { comm::AllReduce(terms, out, op); });
    check(totals, [&](const Tensors& out) { comm::Broadcast(totals.back(), out); });
    check(totals, [&](const Tensors& out) { comm::AllGather(pieces, out, dim); });
    check(pieces, [&](const Tensors& out) { comm::ReduceScatter(terms, out, dim, op); });
    check(pieces, [&](const Tensors& out) { comm::Scatter(totals.back(), out, dim); });
    check(group.Cut(total, 1 - dim, random),
          [&](const Tensors& out) { comm::AllToAll(pieces, out, dim, 1 - dim); });
    check(Tensors(terms.rbegin(), terms.rend()), [&](const Tensors& out) {
      comm::SendReceive(Tensors(terms.rbegin(), terms.rend()), out);
    });
    const Tensors roots = group.Like(totals);
    comm::Gather(pieces, roots.back(), dim);
    EXPECT_TRUE(Near(roots.back(), total));
    Fill(roots[0], 0);
    comm::Reduce(terms, roots[0], op);
    EXPECT_TRUE(Near(roots[0], total));
    comm::AllReduce(terms, terms, op);
    ExpectEqual(terms, totals);
  }
}

TEST_P(Collectives, SumsRunInRankOrderAndInFp32) {
  const Group group(device(), 4);
  const auto reduce = [&](DType dtype, const std::vector<double>& values, ReduceOp op) {
    const Tensors terms =
        group.Each([&](int rank) { return Full(LogicalGpu::Host(), {1001}, dtype, values[rank]); });
    comm::AllReduce(terms, terms, op);
    return ToValues(terms[3]);
  };
  EXPECT_THAT(reduce(DType::kF32, {1, 1e8, -1e8, 2}, ReduceOp::kSum), ::testing::Each(2));
  EXPECT_THAT(reduce(DType::kBF16, {256, 1, 1, -256}, ReduceOp::kSum), ::testing::Each(2));
  EXPECT_THAT(reduce(DType::kF16, {60000, 60000, 60000, 60000}, ReduceOp::kAvg),
              ::testing::Each(60000));
}

TEST_P(Collectives, UnevenDevicesStillRoundOnceAndAverageRight) {
  const Group group(device(), 5, 3);
  const auto reduce = [&](DType dtype, const std::vector<double>& values, ReduceOp op) {
    const Tensors terms =
        group.Each([&](int rank) { return Full(LogicalGpu::Host(), {7}, dtype, values[rank]); });
    comm::AllReduce(terms, terms, op);
    return ToValues(terms[2]);
  };
  EXPECT_THAT(reduce(DType::kBF16, {256, -256, 1, 1, 1}, ReduceOp::kSum), ::testing::Each(3));
  EXPECT_THAT(reduce(DType::kF32, {0, 0, 10, 0, 0}, ReduceOp::kAvg), ::testing::Each(2));
  EXPECT_THAT(reduce(DType::kF16, std::vector<double>(5, 60000), ReduceOp::kAvg),
              ::testing::Each(60000));
  EXPECT_TRUE(std::isnan(reduce(DType::kF32, {0, 1, NAN, 3, 4}, ReduceOp::kMax)[0]));
}

TEST_P(Collectives, StridesMayDifferFromRankToRank) {
  const Group group(device(), 2);
  const Tensors terms{Iota(group.gpus[0], {2, 3}), Iota(group.gpus[1], {3, 2}).Transpose(0, 1)};
  comm::AllReduce(terms, terms);
  for (const Tensor& sum : terms)
    EXPECT_EQ(ToValues(sum), (std::vector<double>{0, 3, 6, 4, 7, 10}));
}

TEST_P(Collectives, WaitForEveryRankButNeverOnTheHost) {
  const Group group(device(), 70);  // Too many for a table that travels in a kernel's arguments.
  const Tensors terms =
      group.Each([](int) { return Full(LogicalGpu::Host(), {64}, DType::kF32, 1); });
  // CUDA loads a kernel on its first launch, and that waits for the device.
  comm::AllReduce(terms, terms, ReduceOp::kMax);
  Fill(terms[0], 1);
  for (const LogicalGpu& gpu : group.gpus) gpu.stream().Synchronize();

  std::promise<void> gate;
  bool opened = false;
  group.gpus[5].stream().EnqueueHost([&] {
    opened = gate.get_future().wait_for(std::chrono::seconds(5)) == std::future_status::ready;
  });
  Fill(terms[5], 31);
  comm::AllReduce(terms, terms);
  comm::Barrier(group.gpus);
  gate.set_value();
  EXPECT_THAT(ToValues(terms[69]), ::testing::Each(100));
  // compute-sanitizer makes every launch wait.
  EXPECT_TRUE(opened || std::getenv("NV_SANITIZER_INJECTION_PORT_BASE") != nullptr);
}

TEST_P(Collectives, MismatchesNameTheRank) {
  const Group group(device(), 3);
  Tensors terms = group.Each([](int) { return Iota(LogicalGpu::Host(), {4}, DType::kI32); });
  EXPECT_REFUSED(comm::AllReduce(terms, terms, ReduceOp::kAvg), "truncated");
  EXPECT_REFUSED(comm::AllGather(terms, terms, 0), "add up to 12");
  terms[2] = terms[2].Slice(0, 0, 3);
  EXPECT_REFUSED(comm::AllReduce(terms, terms), std::to_string(__LINE__) + ": rank 2 has i32[3]");
  terms[1] = Cast(terms[1], DType::kF32);
  EXPECT_REFUSED(comm::AllReduce(terms, terms), "rank 1 has f32[4]");
}

}  // namespace
}  // namespace heddle
