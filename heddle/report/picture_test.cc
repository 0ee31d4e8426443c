#include "heddle/report/picture.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstring>

namespace heddle {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using std::literals::operator""s;

Picture GridOf(size_t side) {
  return {.width = 300,
          .height = 200,
          .grid = {{0, 0, 200, 200}, side, std::vector<Colour>(side * side, 0x123456)}};
}

TEST(Picture, ColoursBlendChannelByChannel) {
  EXPECT_EQ(Blend(0xff0010, 0x00ff30, 0.25), 0xbf4018U);
}

TEST(Picture, APngHasThePicturesSize) {
  const std::string png = ToPng(GridOf(2));
  EXPECT_EQ(png.substr(0, 8), "\x89PNG\r\n\x1a\n");
  // A width of 300, a height of 200, and 8 bits each of red, green and blue.
  EXPECT_EQ(png.substr(12, 14), "IHDR\0\0\x01\x2c\0\0\0\xc8\x08\x02"s);
  EXPECT_EQ(png.substr(png.size() - 8, 4), "IEND");
}

TEST(Picture, AnSvgHoldsALargeGridAsOneImage) {
  EXPECT_THAT(
      ToSvg(GridOf(2)),
      HasSubstr(R"(<rect x="100.00" y="100.00" width="100.00" height="100.00" fill="#123456"/>)"));
  EXPECT_THAT(ToSvg(GridOf(40)), HasSubstr("data:image/png;base64,iVBORw0KGgo"));
  EXPECT_THAT(ToSvg(GridOf(40)), Not(HasSubstr("#123456")));
}

TEST(Picture, AnSvgKeepsTextAsText) {
  EXPECT_THAT(ToSvg({.texts = {{"<b>\xff", 0, 0, 10, 0}}}), HasSubstr(">&#60;b&#62;?</text>"));
}

TEST(Picture, APdfsIndexPointsAtItsObjects) {
  const std::string pdf = ToPdf(GridOf(2));
  EXPECT_THAT(pdf, HasSubstr("/MediaBox[0 0 216.0 144.0]"));
  const size_t index = std::stoul(pdf.substr(pdf.rfind("startxref") + std::strlen("startxref")));
  const std::string head = "xref\n0 6\n";
  ASSERT_EQ(pdf.substr(index, head.size()), head);
  constexpr size_t kEntryBytes = 20;
  for (size_t object = 1; object < 6; ++object) {
    const size_t offset = std::stoul(pdf.substr(index + head.size() + object * kEntryBytes));
    EXPECT_EQ(pdf.substr(offset, 7), std::to_string(object) + " 0 obj");
  }
}

}  // namespace
}  // namespace heddle
