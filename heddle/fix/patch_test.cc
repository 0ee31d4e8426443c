#include "heddle/fix/patch.h"

#include <gtest/gtest.h>

namespace heddle::fix {
namespace {

TEST(Patch, AnEarlierEditIsTakenOutOfALaterText) {
  EXPECT_EQ(Revert("e = 1;\nf(e);\n", "e = 0;\nf(e);\n", "e = 0;\nf(eps);\n"), "e = 1;\nf(eps);\n");
  EXPECT_EQ(Revert("a;\nb;\nc;\n", "a;\nx;\nb;\nc;\n", "a;\nx;\nb;\nd;\n"), "a;\nb;\nd;\n");
  EXPECT_EQ(Revert("e = 1;\n", "e = 0;\n", "e = 2;\n"), std::nullopt);
}

}  // namespace
}  // namespace heddle::fix
