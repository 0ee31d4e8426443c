#include "heddle/fix/constants.h"

#include "heddle/testing/testing.h"

namespace heddle::fix {
namespace {

using ::testing::ElementsAre;
using enum syntax::Language;

TEST(Constants, AreTheIntegersThatCouldBeSizes) {
  EXPECT_THAT(ConstantsIn("int a = 1, b = 64u, c = 0x100, mask = 0xffffffff; float d = 3.5; // 77",
                          kCpp, {}),
              ElementsAre(64, 256));
}

TEST(Constants, AreOnlyThoseThatTheKernelUses) {
  EXPECT_THAT(ConstantsIn("CAP = 64\ndef f(n): return n // 8 + CAP  # 5\ndef g(): return 9\n",
                          kPython, {"f"}),
              ElementsAre(8, 64));
}

TEST(Constants, AnEditTouchesThoseThatItsLinesName) {
  const std::string head = "#define TILE 48\nconst int kCap = 2 * TILE;\nint other = 7;\n";
  EXPECT_THAT(TouchedConstants(head + "int n = m / kCap;\n", head + "int n = m % kCap;\n", kCpp),
              ElementsAre(2, 48));
}

TEST(Constants, ANewFactorCountsTimesTheOldConstant) {
  EXPECT_THAT(TouchedConstants("float e[4096];\n", "float e[4 * 4096];\n", kCpp),
              ElementsAre(4, 4096, 16384));
}

}  // namespace
}  // namespace heddle::fix
