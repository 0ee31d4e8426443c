#include "heddle/report/heatmap.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "heddle/report/heatmap_text.h"

namespace heddle {
namespace {

TEST(Heatmap, CellsSpanAPowerOfTwo) {
  const auto axis = Heatmap::Axis::Folded("row", 100, 10);
  EXPECT_EQ(axis.per_cell, 16);
  EXPECT_EQ(axis.cells(), 7);
  EXPECT_EQ(axis.Label(6), "96..99");
}

TEST(Heatmap, ACellKeepsItsLargestValue) {
  Heatmap map(Heatmap::Axis::Folded("row", 4, 2), Heatmap::Axis::Folded("column", 4, 2));
  map.Raise(2, 0, 5);
  map.Raise(3, 1, 2);
  EXPECT_EQ(map.Cell(1, 0), 5);
  EXPECT_EQ(map.Cell(0, 1), 0);
}

TEST(Heatmap, TextMergesEqualRowsAndExplainsTheLevelsThatOccur) {
  Heatmap map({"row", 4}, {"column", 3});
  map.Raise(3, 2, 9);
  using Tone = HeatLevel::Tone;
  const std::vector<HeatLevel> levels{{0, '.', "right", Tone::kQuiet},
                                      {1, 'o', "close", Tone::kWarning},
                                      {2, '#', "wrong", Tone::kBad}};
  EXPECT_EQ(DrawHeatmap(map, levels, Style()),
            "row   column 0..2\n"
            "0..2  ...\n"
            "3     ..#\n"
            "      . right   # wrong\n");
  EXPECT_THAT(DrawHeatmap(map, levels, Style(/*colour=*/true)),
              ::testing::HasSubstr("\x1b[1;31m#\x1b[0m"));
}

}  // namespace
}  // namespace heddle
