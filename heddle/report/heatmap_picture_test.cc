#include "heddle/report/heatmap_picture.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

namespace heddle {
namespace {

using ::testing::ElementsAre;

Picture Painted(const Heatmap& map) {
  return PaintHeatmap(map, 400, 40, [](float value) { return value > 0 ? 0xff0000 : 0xffffff; });
}

TEST(HeatmapPicture, AxesAreNamedAndTicksStandWhereTheirIndicesBegin) {
  const Picture picture = Painted({Heatmap::Axis::Folded("token", 128, 32), {"dim", 4}});
  std::vector<std::string> texts;
  for (const Picture::Text& text : picture.texts) texts.push_back(text.text);
  EXPECT_THAT(texts, ElementsAre("0", "64", "0", "1", "2", "3", "token", "dim"));
  EXPECT_EQ(std::ranges::find(picture.texts, "64", &Picture::Text::text)->y,
            picture.grid.area.y + 20);
  EXPECT_EQ(std::ranges::find(picture.texts, "3", &Picture::Text::text)->x,
            picture.grid.area.x + 300);
}

TEST(HeatmapPicture, HoverGivesEachCellItsIndicesAndItsLargestValue) {
  Heatmap map(Heatmap::Axis::Folded("token", 7, 2), {"dim", 2});
  map.Raise(4, 1, 3);
  map.Raise(6, 1, 12.5);
  const Picture picture = Painted(map);
  const HoverValues hover = HoverValuesOf(map, picture);
  EXPECT_THAT(hover.rows, ElementsAre("token 0..3", "token 4..6"));
  EXPECT_THAT(hover.columns, ElementsAre("dim 0", "dim 1"));
  EXPECT_THAT(hover.values, ElementsAre(0, 0, 0, 12.5));
  EXPECT_THAT(picture.grid.colours, ElementsAre(0xffffff, 0xffffff, 0xffffff, 0xff0000));
}

}  // namespace
}  // namespace heddle
