#include "heddle/fix/reach.h"

#include "heddle/core/text.h"
#include "heddle/testing/testing.h"

namespace heddle::fix {
namespace {

using ::testing::HasSubstr;

std::string WhyNot(std::string_view from, std::string_view to) {
  const std::string source = R"(
    int blocks(int n) { return n / 32; }
    int lanes(int n) { return n % 32; }
    void kernel(int n) { assert(n < 100); run(blocks(n), lanes(n)); }
    void other(int n) { run(blocks(n), 0); }
    void wrapper(int n) { kernel(n); })";
  return WhyOutOfScope(source, ReplaceAll(source, from, to), "kernel");
}

TEST(Reach, AnEditMayChangeWhatOnlyTheKernelUses) { EXPECT_EQ(WhyNot("n % 32", "n % 64"), ""); }

TEST(Reach, AnEditMayNotChangeWhatAnUntestedFunctionUses) {
  EXPECT_THAT(WhyNot("n / 32", "(n + 31) / 32"), HasSubstr("blocks, and so the function other"));
}

TEST(Reach, AnEditMayNotChangeAnAssertion) {
  EXPECT_THAT(WhyNot("n < 100", "n < 200"), HasSubstr("edits an assertion"));
}

}  // namespace
}  // namespace heddle::fix
