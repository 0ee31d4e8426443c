#include <future>

#include "heddle/core/thread_pool.h"
#include "heddle/testing/testing.h"

namespace heddle {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

HEDDLE_TEST_ON_EACH_DEVICE(Devices);

TEST_P(Devices, EventsOrderStreamsWithoutBlockingTheCaller) {
  const std::unique_ptr<Stream> first = device().NewStream();
  const std::unique_ptr<Stream> second = device().NewStream();
  std::promise<void> gate;
  std::vector<int> order;
  first->EnqueueHost([&] {
    gate.get_future().wait_for(std::chrono::seconds(20));
    order.push_back(1);
  });
  second->Wait(first->Record());
  second->EnqueueHost([&] { order.push_back(2); });
  const EventPtr end = second->Record();
  EXPECT_FALSE(end->IsDone());
  gate.set_value();
  end->Synchronize();
  EXPECT_TRUE(end->IsDone());
  EXPECT_EQ(order, (std::vector{1, 2}));
}

TEST_P(Devices, AFailureSkipsLaterTasksUntilItIsSeen) {
  Stream& stream = gpu().stream();
  int ran = 0;
  stream.EnqueueHost([] { throw UsageError("broken"); });
  stream.EnqueueHost([&] { ran += 1; });
  EXPECT_REFUSED(stream.Synchronize(), "broken");
  stream.EnqueueHost([&] { ran += 10; });
  stream.Synchronize();
  EXPECT_EQ(ran, 10);
}

TEST_P(Devices, MemoryIsCountedAndCappedForEachRank) {
  const LogicalGpu capped(device(), 3, 1 << 20);
  const LogicalGpu other(device(), 4, 1 << 20);
  auto buffer = capped.Allocate(768 << 10);
  EXPECT_THAT(testing::MessageOf<OutOfMemoryError>([&] { return capped.Allocate(512 << 10); }),
              AllOf(HasSubstr("rank 3"), HasSubstr("512 KiB"), HasSubstr("768 KiB"),
                    HasSubstr("cap is 1 MiB")));
  EXPECT_NE(other.Allocate(1 << 20), nullptr);
  buffer = nullptr;
  buffer = capped.Allocate(512 << 10);
  EXPECT_EQ(capped.memory().used, 512 << 10);
  EXPECT_EQ(capped.memory().peak, 768 << 10);
}

TEST_P(Devices, RefusesMoreThanTheDeviceHas) {
  EXPECT_THAT(testing::MessageOf<OutOfMemoryError>(
                  [&] { return LogicalGpu(device(), 7).Allocate(int64_t{1} << 50); }),
              HasSubstr("rank 7"));
}

TEST(CpuDevice, FailuresReachStreamsThatWait) {
  const LogicalGpu first(CpuDevice());
  const LogicalGpu second(CpuDevice());
  first.stream().EnqueueHost([] { throw UsageError("broken"); });
  second.stream().Wait(first.stream().Record());
  EXPECT_REFUSED(second.stream().Synchronize(), "broken");
}

TEST(CpuDevice, ManyLogicalGpusShareThePool) {
  const auto threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  const auto before = threads();
  std::vector<LogicalGpu> gpus;
  int last = -1;
  for (int rank = 0; rank < 512; ++rank) {
    Stream& stream = gpus.emplace_back(CpuDevice(), rank).stream();
    if (rank > 0) stream.Wait(gpus[rank - 1].stream().Record());
    stream.EnqueueHost([&last, rank] { last = last == rank - 1 ? rank : -2; });
  }
  gpus.back().stream().Synchronize();
  EXPECT_EQ(last, 511);
  EXPECT_LE(threads(), before + PoolThreads() + 1);  // A sanitizer may add one of its own.
}

}  // namespace
}  // namespace heddle
