#include "heddle/fix/constants.h"

#include "heddle/testing/testing.h"

namespace heddle::fix {
namespace {

using ::testing::ElementsAre;

TEST(Constants, AreTheIntegersThatCouldBeSizes) {
  EXPECT_THAT(ConstantsIn("int a = 1, b = 64u, c = 0x100, mask = 0xffffffff; float d = 3.5; // 77"),
              ElementsAre(64, 256));
}

TEST(Constants, AnEditTouchesThoseThatItsLinesName) {
  const std::string head = "#define TILE 48\nconst int kCap = 2 * TILE;\nint other = 7;\n";
  EXPECT_THAT(TouchedConstants(head + "int n = m / kCap;\n", head + "int n = m % kCap;\n"),
              ElementsAre(2, 48));
}

TEST(Constants, ANewFactorCountsTimesTheOldConstant) {
  EXPECT_THAT(TouchedConstants("float e[4096];\n", "float e[4 * 4096];\n"),
              ElementsAre(4, 4096, 16384));
}

}  // namespace
}  // namespace heddle::fix
