#include "heddle/forecast/replay.h"

#include <gtest/gtest.h>

#include "heddle/forecast/kernel_time.h"

namespace heddle::forecast {
namespace {

// A message of a gigabyte takes a second, and so does an all-gather of two between two ranks.
constexpr Links kLinks{.ring_rate = 1, .all_reduce_rate = 1, .network_rate = 1};
constexpr double kSlack = 1e-3;

Replayed Play(const std::vector<Trace>& traces, std::optional<Links> links = kLinks) {
  std::vector<const Trace*> all;
  all.reserve(traces.size());
  for (const Trace& trace : traces) all.push_back(&trace);
  return Replay(all, {.gpu = &GpuNamed("h100"), .ranks_per_node = 8, .links = links});
}

Trace RankWith(Step step, int rank = 0) {
  return {.rank = rank, .groups = {{0, 1}}, .step = std::move(step)};
}

Entry Work(double seconds, int64_t stream = 0) { return {stream, Measured{seconds}}; }
Entry Gather(int64_t event, int64_t stream = 0) {
  return {stream, Call{.event = event, .operation = "all_gather", .bytes = 2e9, .site = "a.py:1"}};
}
Entry WaitFor(int64_t event, int64_t stream = 0) { return {stream, Wait{event}}; }

TEST(Replay, OnlyThePartOfACallThatOutlastsTheWorkIsExposed) {
  const Replayed replayed = Play({RankWith({Gather(1), Work(0.75), WaitFor(1), Work(1)})});
  EXPECT_NEAR(replayed.seconds, 2, kSlack);
  EXPECT_NEAR((replayed.ranks[0].exposed.at({"all_gather", "a.py:1"})), 0.25, kSlack);
}

TEST(Replay, TheBlameFollowsEventsFromStreamToStream) {
  const Replayed replayed = Play(
      {RankWith({Gather(1, 7), WaitFor(1, 7), Work(0.5, 7), {7, Record{2}}, WaitFor(2), Work(3)})});
  EXPECT_NEAR(replayed.seconds, 4.5, kSlack);
  EXPECT_EQ(replayed.ranks[0].exposed.size(), 1);
}

TEST(Replay, TheCallsOfAGroupRunOneByOne) {
  EXPECT_NEAR(Play({RankWith({Gather(1, 7), Gather(2, 8)})}).seconds, 2, kSlack);
}

TEST(Replay, SynchronisingWaitsForCallsThatNobodyHasWaitedFor) {
  EXPECT_NEAR(Play({RankWith({Gather(1), {0, Synchronize{}}, Work(1)})}).seconds, 2, kSlack);
}

TEST(Replay, ACallStartsWhenItsLastRankHasCome) {
  const std::vector<Trace> traces{RankWith({Gather(1), WaitFor(1), Work(5)}),
                                  RankWith({Work(3), Gather(1), WaitFor(1)}, 1)};
  EXPECT_NEAR(Play(traces).seconds, 9, kSlack);
}

TEST(Replay, APipelineTakesOneTurnMoreForEachFurtherStage) {
  constexpr int kStages = 4, kBatches = 6;
  std::vector<Trace> traces;
  for (int stage = 0; stage < kStages; ++stage) {
    Step step;
    int64_t event = 0;
    for (const int direction : {1, -1}) {
      const auto pass = [&](const char* operation, int peer) {
        if (peer < 0 || peer == kStages) return;
        step.push_back({0, Call{.event = ++event, .operation = operation, .peer = peer}});
        step.push_back(WaitFor(event));
      };
      for (int batch = 0; batch < kBatches; ++batch) {
        pass("recv", stage - direction);
        step.push_back(Work(direction > 0 ? 1 : 2));
        pass("send", stage + direction);
      }
    }
    traces.push_back(RankWith(step, stage));
  }
  EXPECT_NEAR(Play(traces, std::nullopt).seconds, 3 * (kBatches + kStages - 1), kSlack);
}

TEST(Replay, RanksThatWaitForEachOtherStillEnd) {
  const auto exchange = [](int rank) {
    return RankWith({{0, Call{.event = 1, .operation = "recv", .peer = 1 - rank}},
                     WaitFor(1),
                     Work(1),
                     {0, Call{.event = 2, .operation = "send", .peer = 1 - rank}}},
                    rank);
  };
  EXPECT_NEAR(Play({exchange(0), exchange(1)}).seconds, 2, kSlack);
}

TEST(Replay, SmallKernelsTakeAsLongAsTheirLaunches) {
  const Step step(1000, {0, Kernel{.name = "add", .kind = "streaming", .bytes = 8}});
  const Trace trace = RankWith(step);
  const Conditions conditions{.gpu = &GpuNamed("h100"), .host_share = 1};
  EXPECT_NEAR(Replay({&trace}, conditions).seconds, 1000 * HostSeconds(step[0]), kSlack);
}

}  // namespace
}  // namespace heddle::forecast
