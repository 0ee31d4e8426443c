#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "heddle/core/error.h"
#include "heddle/launch/board/endpoint.h"
#include "heddle/launch/board/packed_fault.h"
#include "heddle/launch/board/signature.h"
#include "heddle/launch/board/snapshot.h"
#include "heddle/launch/evidence.h"
#include "heddle/launch/value_checks.h"

namespace heddle::launch {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Optional;

TEST(LaunchEvidence, NamesTheMostBasicThingThatWasNotTested) {
  const Options options{.ranks = 2, .checks = {"drift"}, .record = "folder"};
  Evidence evidence;
  EXPECT_THAT(WhyUntested(options, {}, evidence), Optional(HasSubstr("none of the 2 ranks")));
  evidence.has_joined = true;
  EXPECT_THAT(WhyUntested(options, {}, evidence), Optional(HasSubstr("compared no replicas")));
  evidence.has_compared_replicas = true;
  EXPECT_THAT(WhyUntested(options, {}, evidence), Optional(HasSubstr("no module's result")));
  evidence.has_recorded = true;
  EXPECT_FALSE(WhyUntested(options, {}, evidence));
}

TEST(LaunchEvidence, IsNotAskedOfAFailedJobNorOfChecksThatDoNotApply) {
  EXPECT_FALSE(WhyUntested({.ranks = 2}, {.status = {.code = 7}}, {}));
  EXPECT_FALSE(WhyUntested({.ranks = 2}, {.fault = job::Fault{job::FaultKind::kCrash}}, {}));
  EXPECT_FALSE(WhyUntested({.ranks = 1, .checks = {"all", "drift"}}, {}, {}));
}

TEST(LaunchValueChecks, CompareEachRanksNthValueAndWaitForTheRestBeforeBlaming) {
  ValueChecks checks;
  const auto add = [&](int rank, const std::string& value) {
    checks.Add({"weight", 3, job::FaultKind::kDrift, "they differ", {rank, value, "a:1"}});
  };
  add(0, "first");
  add(0, "second");
  EXPECT_FALSE(checks.HasCompared(job::FaultKind::kDrift));
  add(1, "first");
  add(2, "first");
  EXPECT_TRUE(checks.HasCompared(job::FaultKind::kDrift));
  EXPECT_FALSE(checks.FirstFault(/*now=*/true));
  add(1, "odd");
  EXPECT_THAT(checks.FirstFault(/*now=*/true).value().ranks, ElementsAre(0, 1));
  add(2, "second");
  EXPECT_THAT(checks.FirstFault(/*now=*/false).value().ranks, ElementsAre(1));
}

TEST(LaunchBoard, ASignatureGivesTheCallsDescription) {
  EXPECT_EQ(Describe(ParseSignature("kind=9\noperation=recv\ndtype=int64\npeer=3\ntag=-7\nshape=")),
            "recv of int64[] from rank 3 with tag -7");
  EXPECT_EQ(Describe(ParseSignature("kind=2\noperation=reduce\nreduce_op=max\ndtype=int8\n"
                                    "device=cpu\npeer=0\nshape=2,3\nshape=4")),
            "reduce(max) of int8[[2, 3], [4]] to rank 0");
  EXPECT_THROW(ParseSignature("colour=red"), UsageError);
  EXPECT_THROW(ParseSignature("shape=2,x"), UsageError);
}

TEST(LaunchBoard, AFaultSurvivesPacking) {
  const job::Fault fault{job::FaultKind::kCallSite, {1, 12}, {"a:1", "b c:2"}, "two\n  lines"};
  EXPECT_EQ(UnpackFault(PackFault(fault)), fault);
}

TEST(LaunchBoard, ASnapshotHoldsTheUnmatchedCallsAndHowFarEachRankIs) {
  Board board(2);
  Endpoint first(board, 0, {});
  Endpoint second(board, 1, {});
  GroupQueues& group = first.Join("key", "group tp", {0, 1});
  const CallArguments barrier{.signature = "kind=0\noperation=barrier", .site = "a:1"};
  const Endpoint::Ticket matched = first.Post(group, barrier);
  EXPECT_TRUE(second.Await(second.Post(group, barrier), 0));
  EXPECT_TRUE(first.Await(matched, 0));
  const Endpoint::Ticket awaited[] = {first.Post(group, barrier)};
  first.CheckForHang({awaited, /*nothing_else_runs=*/true, first.epoch()});

  const job::JobState state = TakeSnapshot(board);
  EXPECT_EQ(state.ranks.at(0).status, job::RankStatus::kBlocked);
  EXPECT_EQ(state.ranks.at(1).status, job::RankStatus::kRunning);
  EXPECT_THAT(state.groups.at(0).last_sequences, ElementsAre(2, 1));
  ASSERT_EQ(state.calls.size(), 1);
  EXPECT_EQ(state.calls[0].sequence, 2);
  EXPECT_EQ(state.calls[0].status, job::CallStatus::kAwaited);

  second.Leave(RankEnd::kClean, "exited", "b:2");
  EXPECT_THROW(first.CheckForHang({awaited, /*nothing_else_runs=*/true, first.epoch()}), PeerError);
  EXPECT_EQ(board.fault().value().message,
            "rank 1 exited without making a call\n"
            "  rank 0: waiting for rank 1 in barrier in group tp, at a:1\n"
            "  rank 1: exited, at b:2");
}

}  // namespace
}  // namespace heddle::launch
