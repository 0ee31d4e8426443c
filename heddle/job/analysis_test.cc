#include "heddle/job/analysis.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "heddle/core/error.h"
#include "heddle/core/random.h"
#include "heddle/job/mismatch.h"

namespace heddle::job {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

constexpr int kWorld = 0;

// Builds a state call by call. Ranks run until they make a call, and are then blocked in it.
struct TestJob {
  explicit TestJob(int ranks) {
    state.ranks.resize(ranks, {.status = RankStatus::kRunning});
    std::vector<int> all(ranks);
    std::iota(all.begin(), all.end(), 0);
    state.groups.push_back({.key = "world", .ranks = all});
  }

  int NewGroup(const std::string& key, const std::vector<int>& ranks) {
    state.groups.push_back({.key = key, .name = "group " + key, .ranks = ranks});
    return static_cast<int>(state.groups.size()) - 1;
  }

  // The result is valid until the next call.
  Call& Add(Call call) {
    state.ranks[call.rank].status = RankStatus::kBlocked;
    state.ranks[call.rank].last_call_site = call.site;
    return state.calls.emplace_back(std::move(call));
  }

  Call& AllReduce(int rank, const std::string& site, int group = kWorld) {
    return Add({.rank = rank,
                .group = group,
                .sequence = ++sequences[{group, rank}],
                .kind = CallKind::kAllReduce,
                .operation = "all_reduce",
                .reduce_op = "sum",
                .dtype = "float32",
                .shapes = {{4, 6}},
                .device = "cpu",
                .site = site});
  }

  void AllReduceOn(const std::vector<int>& ranks, const std::string& site, int group = kWorld) {
    for (const int rank : ranks) AllReduce(rank, site, group);
  }

  Call& Send(int rank, int to, const std::string& site) {
    return Add(
        {.rank = rank, .kind = CallKind::kSend, .operation = "send", .peer = to, .site = site});
  }

  Call& Receive(int rank, std::optional<int> from, const std::string& site) {
    return Add({.rank = rank,
                .kind = CallKind::kReceive,
                .operation = "recv",
                .peer = from,
                .site = site});
  }

  void Exit(int rank, const std::string& site = "") {
    state.ranks[rank].status = RankStatus::kExited;
    state.ranks[rank].ending = "exited";
    state.ranks[rank].ending_site = site;
  }

  void Fail(int rank, const std::string& how, const std::string& site = "") {
    state.ranks[rank].status = RankStatus::kFailed;
    state.ranks[rank].ending = how;
    state.ranks[rank].ending_site = site;
  }

  // Leaves of the rank what a source has of one that wrote nothing down.
  void Forget(int rank) {
    state.ranks[rank] = {};
    std::erase_if(state.calls, [&](const Call& call) { return call.rank == rank; });
  }

  // Throws, and so fails the test, if there is no fault.
  Fault fault() const { return FindFault(state).value(); }
  bool has_fault() const { return FindFault(state).has_value(); }

  JobState state;
  std::map<std::pair<int, int>, int64_t> sequences;  // By group and rank.
};

void ExpectFault(const Fault& fault, FaultKind kind, const std::vector<int>& ranks,
                 const std::vector<std::string>& sites) {
  EXPECT_EQ(Name(fault.kind), Name(kind)) << fault.message;
  EXPECT_EQ(fault.ranks, ranks) << fault.message;
  EXPECT_EQ(fault.sites, sites) << fault.message;
}

TEST(JobMismatch, NamesTheOddRankAndTheFirstAspectThatDiffers) {
  const std::pair<std::string, void (*)(Call&)> changes[] = {
      {"operation", [](Call& call) { call.operation = "broadcast"; }},
      {"reduce op", [](Call& call) { call.reduce_op = "max"; }},
      {"root", [](Call& call) { call.peer = 2; }},
      {"dtype", [](Call& call) { call.dtype = "int32"; }},
      {"shape",
       [](Call& call) {
         call.shapes = {{6, 4}};
       }},
      {"device", [](Call& call) { call.device = "cuda"; }}};
  for (const auto& [aspect, change] : changes) {
    TestJob job(4);
    job.AllReduceOn({0, 2, 3}, "usual:1");
    Call& odd = job.AllReduce(1, "odd:1");
    odd.device = "cuda";
    change(odd);
    ExpectFault(job.fault(), FaultKind::kMismatch, {1}, {"odd:1", "usual:1"});
    EXPECT_THAT(job.fault().message,
                StartsWith("rank 1 differs from the others in the " + aspect + "\n"));
  }
}

TEST(JobMismatch, BlamesBothOfTwoAndListsTheirCalls) {
  TestJob job(3);
  const int pair = job.NewGroup("tp", {0, 2});
  job.AllReduce(0, "a:1", pair);
  job.AllReduce(2, "a:1", pair).shapes = {{8}, {}};
  EXPECT_EQ(job.fault().message,
            "ranks 0, 2 disagree on the shape\n"
            "  rank 0: all_reduce(sum) of float32[4, 6] in group tp, at a:1\n"
            "  rank 2: all_reduce(sum) of float32[[8], []] in group tp, at a:1");
}

TEST(JobMismatch, IgnoresDimsOfSizeOneAndHowEqualShapesAreListed) {
  TestJob job(3);
  job.AllReduce(0, "a:1");
  job.AllReduce(1, "a:1").shapes = {{1, 4, 6, 1}};
  job.AllReduce(2, "a:1").shapes = {{4, 6}, {4, 1, 6}};
  EXPECT_FALSE(job.has_fault());
}

TEST(JobMismatch, WaitsForARankThatMayStillComeButNotForAnUnknownOne) {
  TestJob job(4);
  job.AllReduceOn({0, 2}, "usual:1");
  job.AllReduce(1, "odd:1").dtype = "int32";
  EXPECT_FALSE(job.has_fault());
  job.Forget(3);
  ExpectFault(job.fault(), FaultKind::kMismatch, {1}, {"odd:1", "usual:1"});
}

TEST(JobMismatch, IsFoundAmongCompletedCallsAndComesBeforeTheHangThatFollows) {
  TestJob job(3);
  job.AllReduceOn({0, 1}, "usual:1");
  job.AllReduce(2, "odd:1").shapes = {{5}};
  for (Call& call : job.state.calls) call.status = CallStatus::kCompleted;
  job.Exit(0);
  job.AllReduceOn({1, 2}, "next:1");
  ExpectFault(job.fault(), FaultKind::kMismatch, {2}, {"odd:1", "usual:1"});
}

TEST(JobMismatch, BlamesTheRankWhoseSplitsFitFewestOthers) {
  TestJob job(4);
  for (int rank = 0; rank < 4; ++rank) {
    Call& call = job.AllReduce(rank, "a:1");
    call.kind = CallKind::kAllToAll;
    call.shapes = {{rank}};
    call.bytes_to_send = call.bytes_to_receive = {24, 24, 24, 24};
  }
  EXPECT_FALSE(job.has_fault());
  job.state.calls[2].bytes_to_send = {48, 0, 24, 24};
  ExpectFault(job.fault(), FaultKind::kMismatch, {2}, {"a:1"});
  EXPECT_THAT(job.fault().message, HasSubstr("rank 2 sends 48 bytes to rank 0, which expects 24"));
  job.Forget(3);
  ExpectFault(job.fault(), FaultKind::kMismatch, {2}, {"a:1"});
  for (Call& call : job.state.calls) call.bytes_to_send.clear();
  EXPECT_FALSE(job.has_fault());
}

TEST(JobMismatch, ComparesASendWithItsReceive) {
  TestJob job(2);
  job.Send(0, 1, "send:1").sequence = 1;
  job.Receive(1, 0, "recv:1").sequence = 1;
  EXPECT_FALSE(job.has_fault());
  job.state.calls[1].dtype = "int32";
  ExpectFault(job.fault(), FaultKind::kMismatch, {0, 1}, {"send:1", "recv:1"});
}

TEST(JobMismatch, NamesTheRankThatBringsANan) {
  TestJob job(3);
  job.AllReduceOn({0, 1}, "a:1");
  job.AllReduce(2, "a:1").is_finite = false;
  ExpectFault(job.fault(), FaultKind::kNotFinite, {2}, {"a:1"});
}

TEST(JobMismatch, DifferentLinesAreNoFaultButCanBeAskedFor) {
  TestJob job(3);
  job.AllReduceOn({0, 2}, "usual:1");
  job.AllReduce(1, "odd:1");
  EXPECT_FALSE(job.has_fault());
  const std::vector<Call>& calls = job.state.calls;
  const Group& world = job.state.groups[kWorld];
  ExpectFault(FindDifferentSites(world, {&calls[0], &calls[1], &calls[2]}).value(),
              FaultKind::kCallSite, {1}, {"odd:1", "usual:1"});
  EXPECT_FALSE(FindDifferentSites(world, {&calls[0], &calls[1]}));
}

TEST(JobExit, BlamesARankThatSkipsTheCall) {
  TestJob job(4);
  job.AllReduceOn({0, 2, 3}, "waits:1");
  EXPECT_FALSE(job.has_fault());
  job.Exit(1, "leaves:1");
  ExpectFault(job.fault(), FaultKind::kExit, {1}, {"leaves:1", "waits:1"});
  EXPECT_EQ(job.fault().message,
            "rank 1 exited without making a call\n"
            "  rank 1: exited, at leaves:1\n"
            "  ranks 0, 2..3: waiting for rank 1 in all_reduce(sum) of float32[4, 6], at waits:1");
}

TEST(JobExit, BlamesTheOneRankThatMakesAnExtraCallEvenIfItDoesNotWait) {
  TestJob job(4);
  job.AllReduce(0, "extra:1").status = CallStatus::kPosted;
  job.state.ranks[0].status = RankStatus::kRunning;
  for (const int rank : {1, 2, 3}) {
    job.state.ranks[rank].last_call_site = "last:1";
    job.Exit(rank);
  }
  ExpectFault(job.fault(), FaultKind::kExit, {0}, {"extra:1", "last:1"});
  EXPECT_THAT(job.fault().message, HasSubstr("ranks 1..3: exited after its last call, at last:1"));
}

TEST(JobExit, AReceiveFromAnyRankIsLostOnlyWhenAllHaveEnded) {
  TestJob job(3);
  job.Receive(0, std::nullopt, "recv:1");
  job.Exit(1);
  EXPECT_FALSE(job.has_fault());
  job.Exit(2);
  ExpectFault(job.fault(), FaultKind::kExit, {1, 2}, {"recv:1"});
  EXPECT_THAT(job.fault().message, HasSubstr("in recv from any rank"));
}

TEST(JobExit, ARankThatOnlyPollsAMessageMayGiveUpOnIt) {
  TestJob job(2);
  job.Receive(0, 1, "recv:1");
  job.state.ranks[0].status = RankStatus::kRunning;
  job.Exit(1);
  EXPECT_FALSE(job.has_fault());
}

TEST(JobExit, ARankMayLeaveOnceItHasMadeItsPart) {
  TestJob job(3);
  job.AllReduceOn({0, 1}, "a:1");
  job.Exit(0);
  EXPECT_FALSE(job.has_fault());
}

TEST(JobCrash, ComesBeforeTheExitOfAnotherRank) {
  TestJob job(4);
  job.AllReduceOn({0, 1}, "waits:1");
  job.Exit(2);
  job.Fail(3, "raised KeyError: 'lr'", "dies:1");
  ExpectFault(job.fault(), FaultKind::kCrash, {3}, {"dies:1", "waits:1"});
  EXPECT_THAT(job.fault().message, HasSubstr("rank 3: raised KeyError: 'lr', at dies:1"));
}

TEST(JobCrash, PlacesAKilledRankByItsStack) {
  TestJob job(2);
  job.state.working_folder = "/job";
  job.AllReduce(0, "waits:1");
  job.Fail(1, "was killed by SIGSEGV");
  job.state.ranks[1].last_call_site = "last:1";
  ExpectFault(job.fault(), FaultKind::kCrash, {1}, {"last:1", "waits:1"});
  job.state.ranks[1].stack = {{"/venv/site-packages/heddle/_launch/runner.py", 9, "run"},
                              {"/job/train.py", 7, "<module>"},
                              {"/usr/lib/python3.11/ctypes/__init__.py", 5, "string_at"}};
  EXPECT_EQ(job.fault().message,
            "rank 1 failed\n"
            "  rank 0: waiting for rank 1 in all_reduce(sum) of float32[4, 6], at waits:1\n"
            "  rank 1: was killed by SIGSEGV, at train.py:7\n"
            "  The stack of rank 1:\n"
            "    /usr/lib/python3.11/ctypes/__init__.py:5 in string_at\n"
            "    train.py:7 in <module>");
}

TEST(JobCrash, ThatNobodyWaitsForIsLeftToTheCaller) {
  TestJob job(2);
  job.Fail(1, "raised OSError", "dies:1");
  EXPECT_FALSE(job.has_fault());
  ExpectFault(DescribeCrash(job.state, {1}), FaultKind::kCrash, {1}, {"dies:1"});
}

TEST(JobDeadlock, BlamesTheRankThatTakesTwoGroupsInTheOtherOrder) {
  TestJob job(4);
  const int a = job.NewGroup("a", {0, 1, 2, 3});
  const int b = job.NewGroup("b", {0, 1, 2, 3});
  job.AllReduceOn({0, 2, 3}, "usual:1", a);
  job.AllReduce(1, "odd:1", b);
  ExpectFault(job.fault(), FaultKind::kDeadlock, {1}, {"odd:1", "usual:1"});
  EXPECT_THAT(job.fault().message, StartsWith("ranks 0..3 wait for one another\n"));
  EXPECT_TRUE(IsSettled(job.state));
}

TEST(JobDeadlock, IsFoundWhileOthersRunAndSparesBystanders) {
  TestJob job(4);
  job.Send(0, 1, "sends:1");
  job.Send(1, 0, "sends:1");
  job.Receive(2, 0, "bystander:1");
  ExpectFault(job.fault(), FaultKind::kDeadlock, {0, 1}, {"sends:1", "bystander:1"});
  EXPECT_FALSE(IsSettled(job.state));
}

TEST(JobDeadlock, NeedsEveryRankOfTheCycleToBeBlocked) {
  TestJob job(2);
  job.Send(0, 1, "sends:1");
  job.Send(1, 0, "sends:1");
  job.state.ranks[1].status = RankStatus::kRunning;  // Another of its threads may yet receive.
  EXPECT_FALSE(job.has_fault());
}

TEST(JobDeadlock, OneRankCanWaitForItself) {
  for (const std::optional<int> sender : {std::optional(0), std::optional<int>()}) {
    TestJob job(1);
    job.Receive(0, sender, "recv:1");
    ExpectFault(job.fault(), FaultKind::kDeadlock, {0}, {"recv:1"});
    EXPECT_THAT(job.fault().message, StartsWith("rank 0 waits for itself"));
  }
}

TEST(JobDeadlock, AReceiveFromAnyRankCanBeEndedByARunningOrUnknownOne) {
  TestJob job(3);
  job.Receive(0, std::nullopt, "any:1");
  job.Receive(1, 0, "recv:1");
  EXPECT_FALSE(job.has_fault());
  job.Forget(2);
  EXPECT_FALSE(job.has_fault());
  job.Receive(2, 0, "recv:1");
  ExpectFault(job.fault(), FaultKind::kDeadlock, {0}, {"any:1", "recv:1"});
}

TEST(JobDeadlock, IsCertainEvenIfARankOfTheGroupIsUnknown) {
  TestJob job(4);
  const int other = job.NewGroup("other", {0, 1, 2, 3});
  job.AllReduceOn({0, 2}, "usual:1");
  job.AllReduce(1, "odd:1", other);
  job.Forget(3);
  ExpectFault(job.fault(), FaultKind::kDeadlock, {1}, {"odd:1", "usual:1"});
}

TEST(JobDeadlock, IsNotClaimedThroughAnUnknownRank) {
  TestJob job(3);
  for (const int rank : {0, 1, 2}) job.Send(rank, (rank + 1) % 3, "ring:1");
  ExpectFault(job.fault(), FaultKind::kDeadlock, {0, 1, 2}, {"ring:1"});
  job.Forget(2);
  EXPECT_FALSE(job.has_fault());
}

TEST(JobDeadlock, ListsTheAwaitedCallAndNotThoseQueuedBeforeIt) {
  TestJob job(2);
  const int other = job.NewGroup("other", {0, 1});
  job.AllReduce(0, "early:1").status = CallStatus::kPosted;
  job.AllReduce(0, "awaited:1");
  job.AllReduce(1, "other:1", other);
  ExpectFault(job.fault(), FaultKind::kDeadlock, {0, 1}, {"awaited:1", "other:1"});
}

TEST(JobDeadlock, SequenceNumbersStandInForCallsThatTheSourceHasLost) {
  TestJob job(2);
  job.AllReduce(0, "a:1").sequence = 70;
  job.Receive(1, 0, "recv:1");
  job.state.groups[kWorld].last_sequences = {70, 69};
  EXPECT_EQ(job.fault().kind, FaultKind::kDeadlock);
  job.state.groups[kWorld].last_sequences = {70, 70};
  EXPECT_FALSE(job.has_fault());
}

TEST(JobStall, BlamesTheRunningRankAtTheEndOfAChainOfWaits) {
  TestJob job(5);
  job.AllReduceOn({0, 1}, "dp:1", job.NewGroup("dp", {0, 1, 2}));
  job.AllReduce(2, "tp:1", job.NewGroup("tp", {2, 3}));
  EXPECT_FALSE(job.has_fault());
  job.state.ranks[0].timed_out_after = 30;
  EXPECT_THAT(RanksWhoseStacksAreShown(job.state), ElementsAre(3));
  job.state.ranks[3].stack = {{"train.py", 9, "<module>"}, {"train.py", 4, "load_batch"}};
  ExpectFault(job.fault(), FaultKind::kStall, {3}, {"train.py:4", "dp:1", "tp:1"});
  EXPECT_THAT(job.fault().message, StartsWith("rank 3 kept others waiting for 30 s\n"));
  EXPECT_THAT(job.fault().message,
              HasSubstr("\n  The stack of rank 3:\n    train.py:4 in load_batch"));
  EXPECT_EQ(FindStall(job.state), job.fault());
}

TEST(JobStall, ShowsOnlyAFewStacksAndSaysWhyOneIsMissing) {
  TestJob job(8);
  job.AllReduce(0, "waits:1");
  job.state.ranks[0].timed_out_after = 1;
  job.state.ranks[1].why_no_stack = "it does not answer";
  EXPECT_THAT(RanksWhoseStacksAreShown(job.state), ElementsAre(1, 2, 3, 4));
  ExpectFault(job.fault(), FaultKind::kStall, {1, 2, 3, 4, 5, 6, 7}, {"waits:1"});
  EXPECT_THAT(job.fault().message, HasSubstr("rank 1:\n    (it does not answer)"));
  EXPECT_THAT(job.fault().message, Not(HasSubstr("stack of rank 5")));
}

TEST(JobStall, BlamesAnUnknownRankOnlyIfNoKnownOneIsLate) {
  TestJob job(4);
  job.AllReduceOn({0, 1}, "waits:1");
  job.state.ranks[0].timed_out_after = 600;
  job.Forget(3);
  ExpectFault(job.fault(), FaultKind::kStall, {2}, {"waits:1"});
  EXPECT_THAT(job.fault().message, HasSubstr("rank 3: left no trace"));
  job.AllReduce(2, "waits:1");
  ExpectFault(job.fault(), FaultKind::kSilent, {3}, {"waits:1"});
}

TEST(JobStall, IsFoundInAJobOfTheLargestSize) {
  constexpr int kRanks = 1024;
  constexpr int kCulprit = 700;
  TestJob job(kRanks);
  for (int rank = 0; rank < kRanks; ++rank) {
    if (rank != kCulprit) job.AllReduce(rank, "waits:1");
  }
  job.state.ranks[0].timed_out_after = 30;
  ExpectFault(job.fault(), FaultKind::kStall, {kCulprit}, {"waits:1"});
}

TEST(JobState, ThatNamesWhatItLacksIsRefused) {
  const auto expect_refusal = [](void (*spoil)(JobState&)) {
    TestJob job(2);
    job.AllReduce(0, "a:1");
    spoil(job.state);
    EXPECT_THROW(FindFault(job.state), Error);
  };
  expect_refusal([](JobState& state) { state.calls[0].rank = 2; });
  expect_refusal([](JobState& state) { state.calls[0].peer = -1; });
  expect_refusal([](JobState& state) { state.calls[0].group = 1; });
  expect_refusal([](JobState& state) { state.groups[0].ranks.push_back(2); });
  expect_refusal([](JobState& state) { state.groups[0].last_sequences = {1}; });
}

TEST(JobFault, KindsAreReadBackFromTheirNames) {
  for (int number = 0; number <= static_cast<int>(FaultKind::kPartialRead); ++number) {
    const auto kind = static_cast<FaultKind>(number);
    EXPECT_EQ(ParseFaultKind(Name(kind)), kind);
  }
  EXPECT_THROW(ParseFaultKind("hang"), UsageError);
}

// Runs random programs of blocking collectives, and judges the analysis by what really happens.
class Simulation {
 public:
  // All ranks follow one order of collectives, so the programs cannot hang until they are changed.
  explicit Simulation(Random& random) : ranks_(static_cast<int>(random.Between(2, 6))) {
    std::vector<int> all(ranks_);
    std::iota(all.begin(), all.end(), 0);
    groups_.push_back(all);
    for (int64_t count = random.Between(1, 3); count > 0; --count) {
      random.Shuffle(all);
      groups_.emplace_back(all.begin(), all.begin() + random.Between(2, ranks_));
    }
    programs_.resize(ranks_);
    for (int64_t count = random.Between(2, 6); count > 0; --count) {
      const int group = static_cast<int>(random.Between(0, std::ssize(groups_) - 1));
      for (const int rank : groups_[group]) programs_[rank].push_back(group);
    }
    next_.resize(ranks_);
  }

  int ranks() const { return ranks_; }
  std::vector<int>& program(int rank) { return programs_[rank]; }
  bool has_finished(int rank) const { return next_[rank] == programs_[rank].size(); }

  bool HaveAllFinished() const {
    for (int rank = 0; rank < ranks_; ++rank) {
      if (!has_finished(rank)) return false;
    }
    return true;
  }

  // Completes a collective in which all of its ranks wait. Returns false if there is none.
  bool Step() {
    for (int group = 0; group < std::ssize(groups_); ++group) {
      const auto waits_in_it = [&](int rank) {
        return !has_finished(rank) && programs_[rank][next_[rank]] == group;
      };
      if (!std::ranges::all_of(groups_[group], waits_in_it)) continue;
      for (const int rank : groups_[group]) ++next_[rank];
      return true;
    }
    return false;
  }

  // The rank `late`, if any, is still computing and has not made its next call.
  TestJob Observe(std::optional<int> late = {}) const {
    TestJob job(ranks_);
    for (size_t group = 1; group < groups_.size(); ++group)
      job.NewGroup(std::to_string(group), groups_[group]);
    for (int rank = 0; rank < ranks_; ++rank) {
      for (size_t done = 0; done < next_[rank]; ++done)
        job.AllReduce(rank, "a:1", programs_[rank][done]).status = CallStatus::kCompleted;
      if (rank == late) {
        job.state.ranks[rank].status = RankStatus::kRunning;
      } else if (has_finished(rank)) {
        job.Exit(rank);
      } else {
        job.AllReduce(rank, "a:1", programs_[rank][next_[rank]]);
      }
    }
    return job;
  }

 private:
  int ranks_;
  std::vector<std::vector<int>> groups_;
  std::vector<std::vector<int>> programs_;  // For each rank, the group of each of its calls.
  std::vector<size_t> next_;
};

TEST(JobProperty, AFaultIsFoundIfAndOnlyIfTheJobCannotFinish) {
  std::map<std::string_view, int> outcomes;
  for (uint64_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    Simulation simulation(random);
    const auto any_rank = [&] {
      return static_cast<int>(random.Between(0, simulation.ranks() - 1));
    };
    std::vector<int>& changed = simulation.program(any_rank());
    if (seed % 4 != 0) random.Shuffle(changed);
    if (seed % 4 == 1 && !changed.empty()) changed.pop_back();

    // Whatever is seen on the way, with a rank late or unknown, must be no false alarm.
    bool has_warned = false;
    do {
      TestJob job = simulation.Observe(any_rank());
      has_warned = has_warned || job.has_fault();
      job.Forget(any_rank());
      has_warned = has_warned || job.has_fault();
    } while (simulation.Step());

    const std::optional<Fault> fault = FindFault(simulation.Observe().state);
    ASSERT_EQ(fault.has_value(), !simulation.HaveAllFinished());
    ASSERT_TRUE(fault || !has_warned);
    ++outcomes[fault ? Name(fault->kind) : "none"];
    if (!fault) continue;
    ASSERT_FALSE(fault->ranks.empty());
    if (fault->kind != FaultKind::kDeadlock) continue;
    for (const int rank : fault->ranks) EXPECT_FALSE(simulation.has_finished(rank));
  }
  EXPECT_EQ(outcomes.size(), 3);
  for (const std::string_view outcome : {"none", "exit", "deadlock"})
    EXPECT_GT(outcomes[outcome], 20) << outcome;
}

TEST(JobProperty, TheOneRankThatStopsIsBlamedAndNoneOfItsVictims) {
  int jobs_with_victims = 0;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    Simulation simulation(random);
    const int culprit = static_cast<int>(random.Between(0, simulation.ranks() - 1));
    std::vector<int>& program = simulation.program(culprit);
    if (program.empty()) continue;
    program.resize(random.Between(0, std::ssize(program) - 1));
    while (simulation.Step()) continue;
    ++jobs_with_victims;

    TestJob job = simulation.Observe(culprit);
    for (Rank& rank : job.state.ranks) {
      if (rank.status == RankStatus::kBlocked) rank.timed_out_after = 600;
    }
    const auto expect_blame = [&](FaultKind kind) {
      const Fault fault = job.fault();
      EXPECT_EQ(fault.kind, kind) << fault.message;
      EXPECT_THAT(fault.ranks, ElementsAre(culprit)) << fault.message;
    };
    expect_blame(FaultKind::kStall);
    job.Fail(culprit, "died");
    expect_blame(FaultKind::kCrash);
    job.Forget(culprit);
    expect_blame(FaultKind::kSilent);
  }
  EXPECT_GT(jobs_with_victims, 150);
}

}  // namespace
}  // namespace heddle::job
