#include "heddle/device/tasks.h"

#include <atomic>
#include <future>

#include "heddle/comm/collectives.h"
#include "heddle/comm/trace.h"
#include "heddle/core/files.h"
#include "heddle/core/random.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/elementwise.h"
#include "heddle/testing/program.h"

namespace heddle::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

HEDDLE_TEST_ON_EACH_DEVICE(Tasks);

TEST_P(Tasks, RandomGraphsRunInTheOrderOfTheirDependencies) {
  constexpr int kTasks = 200;
  Random random(5);
  std::vector<LogicalGpu> gpus;
  for (int rank = 0; rank < 7; ++rank) gpus.emplace_back(device(), rank);
  // Plain numbers that the streams write: only the graph's events order them.
  std::vector<int> depth(kTasks);
  std::vector<int> expected(kTasks);
  std::vector<Task> tasks;
  TaskGraph graph;
  for (int i = 0; i < kTasks; ++i) {
    const int64_t a = random.Between(std::max(0, i - 9), std::max(0, i - 1));
    const int64_t b = random.Between(0, a);
    expected[i] = 1 + std::max(expected[a], expected[b]);
    const LogicalGpu gpu = random.Pick(gpus);
    const auto body = [=, &depth] {
      gpu.stream().EnqueueHost([=, &depth] { depth[i] = 1 + std::max(depth[a], depth[b]); });
    };
    tasks.push_back(graph.Submit(gpu, "step", body,
                                 i == 0 ? std::vector<Task>() : std::vector{tasks[a], tasks[b]}));
  }
  graph.Wait();
  EXPECT_EQ(depth, expected);
}

TEST_P(Tasks, IndependentOnesOverlapAndFuturesCarryValues) {
  const LogicalGpu other(device());
  std::promise<void> meeting;
  TaskGraph graph;
  const auto first = graph.Submit(gpu(), "first", [&] {
    const bool met =
        meeting.get_future().wait_for(std::chrono::seconds(30)) == std::future_status::ready;
    return Full(gpu(), {2}, DType::kF32, met ? 3 : 0);
  });
  graph.Submit(other, "second", [&] { meeting.set_value(); });
  const auto sum =
      graph.Submit(other, "sum", [&] { return To(first.Enqueued(), other) + 1; }, {first});
  EXPECT_THAT(ToValues(sum.Get()), ElementsAre(4, 4));
  EXPECT_TRUE(first.IsDone());
}

TEST_P(Tasks, AnErrorReachesWaitersAndCancelsOnlyDependents) {
  std::atomic<int> ran = 0;
  TaskGraph graph;
  const Task bad = graph.Submit(gpu(), "load", [] { throw OutOfMemoryError("no room"); });
  Task last = bad;
  for (int i = 0; i < 5000; ++i) last = graph.Submit(gpu(), "use", [&] { ++ran; }, {last});
  const auto unrelated = graph.Submit(gpu(), "unrelated", [] { return 7; });
  EXPECT_EQ(MessageOf<OutOfMemoryError>([&] { bad.Wait(); }), "no room");
  EXPECT_THAT(MessageOf<CancelledError>([&] { last.Wait(); }),
              HasSubstr("task 'load' of " + gpu().name() + " failed: no room"));
  EXPECT_EQ(unrelated.Get(), 7);
  EXPECT_THROW(graph.Wait(), OutOfMemoryError);
  EXPECT_NO_THROW(graph.Wait());
  EXPECT_EQ(ran, 0);
  EXPECT_REFUSED(TaskGraph().Submit(gpu(), "stranger", [] {}, {bad}), "another graph");
}

TEST_P(Tasks, AWaitHasADeadlineAndSeesAFailureInTheStream) {
  std::promise<void> gate;
  TaskGraph graph;
  const Task slow = graph.Submit(gpu(), "slow", [&] {
    gate.get_future().wait();
    gpu().stream().EnqueueHost([] { throw DeviceError("late"); });
  });
  EXPECT_THAT(MessageOf<TimeoutError>([&] { slow.Wait(0.01); }), HasSubstr("task 'slow'"));
  gate.set_value();
  EXPECT_EQ(MessageOf<DeviceError>([&] { slow.Wait(); }), "late");
}

TEST_P(Tasks, ATraceHasATrackForEachRank) {
  const ScratchFolder folder;
  const std::vector terms{Iota(LogicalGpu(device(), 0), {64}), Iota(LogicalGpu(device(), 1), {64})};
  const Trace trace;
  EXPECT_REFUSED(Trace(), "already");
  TaskGraph graph;
  graph.Submit(terms[1].gpu(), "a \"step\"", [&] { comm::AllReduce(terms, terms); }).Wait();
  trace.Save(folder / "trace.json");

  std::map<int, std::string> tracks;
  std::map<std::string, nlohmann::json> spans;
  const nlohmann::json file = nlohmann::json::parse(ReadFile(folder / "trace.json"));
  for (const nlohmann::json& event : file["traceEvents"]) {
    if (event["name"] == "thread_name") tracks[event["tid"]] = event["args"]["name"];
    if (event["ph"] == "X")
      spans[tracks.at(event["tid"]).substr(0, 7) + event["name"].get<std::string>()] = event;
  }
  ASSERT_EQ(spans.size(), 3U);
  EXPECT_THAT(spans.at("rank 0 AllReduce")["args"]["detail"], HasSubstr("tasks_test.cc:"));
  const auto end = [](const nlohmann::json& span) {
    return span["ts"].get<int>() + span["dur"].get<int>();
  };
  EXPECT_LE(spans.at("rank 1 a \"step\"")["ts"], spans.at("rank 1 AllReduce")["ts"]);
  EXPECT_GE(end(spans.at("rank 1 a \"step\"")), end(spans.at("rank 1 AllReduce")));
}

}  // namespace
}  // namespace heddle::testing
