#include "heddle/report/ranges.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace heddle {
namespace {

TEST(Ranges, NeighboursJoin) {
  const Ranges ranges = ToRanges({true, true, false, true, false});
  EXPECT_EQ(ranges, (Ranges{{0, 1}, {3, 3}}));
  EXPECT_EQ(CountIndices(ranges), 3);
  EXPECT_EQ(FormatRanges(ranges), "0..1, 3");
  EXPECT_EQ(FormatRanges({}), "");
}

TEST(Ranges, IndicesMayComeInAnyOrderAndRepeat) {
  EXPECT_EQ(FormatIndices({9, 3, 8, 3, 10}), "3, 8..10");
}

TEST(Ranges, ALongListEndsWithItsCount) {
  EXPECT_EQ(FormatIndices({0, 2, 4, 5}, 2), "0, 2, ... (4 in all)");
}

}  // namespace
}  // namespace heddle
