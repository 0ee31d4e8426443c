#include "heddle/report/raster.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

namespace heddle {
namespace {

constexpr Colour kWhite = 0xffffff;
constexpr double kSide = 100;

Raster Draw(const Picture::Text& text) {
  return Rasterise({.width = kSide, .height = kSide, .texts = {text}});
}

// The smallest area that holds every pixel which is not white.
Picture::Area InkOf(const Raster& raster) {
  size_t left = raster.width;
  size_t top = raster.height();
  size_t right = 0;
  size_t bottom = 0;
  for (size_t i = 0; i < raster.pixels.size(); ++i) {
    if (raster.pixels[i] == kWhite) continue;
    left = std::min(left, i % raster.width);
    right = std::max(right, i % raster.width + 1);
    top = std::min(top, i / raster.width);
    bottom = std::max(bottom, i / raster.width + 1);
  }
  return {static_cast<double>(left), static_cast<double>(top), static_cast<double>(right - left),
          static_cast<double>(bottom - top)};
}

TEST(Raster, BoxesCoverTheGridAndBothAreClipped) {
  const Raster raster = Rasterise({.width = 4,
                                   .height = 2,
                                   .grid = {{0, 0, 4, 1}, 2, {0xff0000, 0x0000ff}},
                                   .boxes = {{{3, -5, 50, 50}, 0x00ff00}}});
  EXPECT_THAT(raster.pixels, ::testing::ElementsAre(0xff0000, 0xff0000, 0x0000ff, 0x00ff00, kWhite,
                                                    kWhite, kWhite, 0x00ff00));
}

TEST(Raster, TextFillsTheWidthThatLayoutsCountOn) {
  const double width = TextWidth(3, 20);
  for (const auto& [anchor, left] : {std::pair{Picture::Anchor::kStart, 50.0},
                                     {Picture::Anchor::kMiddle, 50 - width / 2},
                                     {Picture::Anchor::kEnd, 50 - width}}) {
    const Picture::Area ink = InkOf(Draw({"HHH", 50, 50, 20, 0, anchor}));
    EXPECT_NEAR(ink.x, left, 2);
    EXPECT_NEAR(ink.width, width, 3);
    EXPECT_NEAR(ink.y + ink.height / 2, 50, 1);
  }
}

TEST(Raster, UprightTextIsTheSameTextTurnedLeft) {
  const Raster level = Draw({"Fg7", 50, 50, 20, 0});
  const Raster upright = Draw({"Fg7", 50, 50, 20, 0, Picture::Anchor::kStart, true});
  const size_t side = level.width;
  for (size_t y = 0; y < side; ++y) {
    for (size_t x = 0; x < side; ++x)
      ASSERT_EQ(upright.pixels[(side - 1 - x) * side + y], level.pixels[y * side + x])
          << x << ", " << y;
  }
}

TEST(Raster, OnlyWhatTheFontLacksBecomesAQuestionMark) {
  const auto pixels = [](const char* text) { return Draw({text, 10, 50, 20, 0}).pixels; };
  EXPECT_NE(pixels("\u00e9"), pixels("?"));
  EXPECT_EQ(pixels("\u4e2d"), pixels("?"));
  EXPECT_EQ(pixels("\xff"), pixels("?"));
}

TEST(Raster, TextMayLieOutsideThePicture) {
  EXPECT_EQ(InkOf(Draw({"HHH", -20, 0, 40, 0})).x, 0);
  EXPECT_THAT(Draw({"HHH", 500, -500, 40, 0}).pixels, ::testing::Each(kWhite));
}

}  // namespace
}  // namespace heddle
