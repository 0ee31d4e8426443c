#include "heddle/fix/outline.h"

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
  return WhyOutOfScope(source, ReplaceAll(source, from, to), syntax::Language::kCpp, {"kernel"});
}

std::string WhyNotInPython(std::string_view from, std::string_view to) {
  const std::string source = R"(
def tiles(n):
    return n // 32

@triton.jit
def kernel(x):
    tl.store(x, 1)

def launch(x):
    assert x.ndim == 2
    kernel[(tiles(len(x)),)](x)

def other(x):
    kernel[(tiles(7),)](x)
)";
  return WhyOutOfScope(source, ReplaceAll(source, from, to), syntax::Language::kPython, {"launch"});
}

TEST(Scope, AnEditMayChangeWhatOnlyTheKernelUses) { EXPECT_EQ(WhyNot("n % 32", "n % 64"), ""); }

TEST(Scope, AnEditMayChangeAGpuKernelWhoeverLaunchesIt) {
  EXPECT_EQ(WhyNotInPython("(x, 1)", "(x, 0)"), "");
}

TEST(Scope, AnEditMayNotChangeAHelperOfAnUntestedFunction) {
  EXPECT_THAT(WhyNot("n / 32", "(n + 31) / 32"), HasSubstr("blocks, and so the function other"));
  EXPECT_THAT(WhyNotInPython("n // 32", "n // 16"), HasSubstr("tiles, and so the function other"));
}

TEST(Scope, AnEditMayNotChangeAnAssertion) {
  EXPECT_THAT(WhyNot("n < 100", "n < 200"), HasSubstr("edits an assertion"));
  EXPECT_THAT(WhyNotInPython("== 2", "== 3"), HasSubstr("edits an assertion"));
}

}  // namespace
}  // namespace heddle::fix
