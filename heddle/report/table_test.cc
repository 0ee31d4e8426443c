#include "heddle/report/table.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace heddle {
namespace {

TEST(Table, ColumnsLineUpAndTheLastIsNotPadded) {
  EXPECT_EQ(FormatTable({{"rank", "shape", "x"}, {"12", "[4]"}, {"a row alone"}}),
            "rank  shape  x\n"
            "12    [4]\n"
            "a row alone\n");
}

TEST(Table, ACellCannotForgeALineOrDriveTheTerminal) {
  EXPECT_EQ(FormatTable({{"a\nb", "\x1b[2J"}}), "a\\nb  ?[2J\n");
}

}  // namespace
}  // namespace heddle
