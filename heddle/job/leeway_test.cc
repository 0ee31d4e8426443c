#include "heddle/job/leeway.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace heddle::job {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

// Ranks 0 and 1 wait for each other in two groups.
JobState Crossing(bool is_second_nccl, Leeway leeway) {
  return {
      .ranks = {{RankStatus::kBlocked, leeway}, {RankStatus::kBlocked}},
      .groups = {{.key = "a", .ranks = {0, 1}, .is_nccl = true},
                 {.key = "b", .ranks = {0, 1}, .is_nccl = is_second_nccl}},
      .calls = {{.rank = 0, .group = 0, .sequence = 1}, {.rank = 1, .group = 1, .sequence = 1}}};
}

TEST(JobLeeway, AHostThatRunsAheadHelpsOnlyAWaitThatIsNotNccls) {
  EXPECT_THAT(FindRanksThatMayGoOn(Crossing(false, Leeway::kHost)), ElementsAre(0));
  EXPECT_THAT(FindRanksThatMayGoOn(Crossing(true, Leeway::kHost)), IsEmpty());
  EXPECT_THAT(FindRanksThatMayGoOn(Crossing(true, Leeway::kOtherStream)), ElementsAre(0));
  EXPECT_THAT(FindRanksThatMayGoOn(Crossing(true, Leeway::kBuffer)), ElementsAre(0));
}

TEST(JobLeeway, IsNotUsedWhileARunningRankCanEndTheWait) {
  JobState state = Crossing(false, Leeway::kBuffer);
  state.ranks[1].status = RankStatus::kRunning;
  EXPECT_THAT(FindRanksThatMayGoOn(state), IsEmpty());
}

}  // namespace
}  // namespace heddle::job
