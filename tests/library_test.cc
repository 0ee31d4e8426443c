// The commands as a C++ program calls them, through the public headers.

#include "heddle/heddle.h"
#include "heddle/testing/testing.h"

namespace heddle::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

CheckOptions FaultyKernel() {
  return {
      .kernel = "examples/kernels/softmax_faulty.c", .op = "softmax", .program = HeddleProgram()};
}

TEST(Library, ChecksAKernelAndComparesWhatItSaved) {
  const ScratchFolder folder;
  CheckOptions options = FaultyKernel();
  options.shape = "rows=3,cols=5";
  options.save = folder / "saved";
  const CheckReport checked = Check(options);
  const DiffReport compared = Diff({.actual = options.save / "actual.safetensors",
                                    .expected = options.save / "expected.safetensors"});
  for (const ComparisonReport& report : std::vector<ComparisonReport>{checked, compared}) {
    ASSERT_FALSE(report.passed());
    const Region& bad = report.findings[0].bad;
    EXPECT_THAT(bad.Along("token"), ElementsAre(Range{0, 2}));
    EXPECT_THAT(bad.Along("dim"), ElementsAre(Range{4, 4}));
    EXPECT_TRUE(bad.Along("head").empty());
  }
}

TEST(Library, MendsAKernel) {
  const ScratchFolder folder;
  CheckOptions options = FaultyKernel();
  const FixReport report = Fix({.check = options, .output = folder / "repaired.c"});
  EXPECT_TRUE(report.fixed) << ToText(report);
  options.kernel = folder / "repaired.c";
  EXPECT_TRUE(Check(options).passed());
}

TEST(Library, ShrinksAProgram) {
  const ScratchFolder folder;
  WriteFile(folder / "job.py", "import os\nunused = os.getpid()\nprint(len(3))\n");
  const ReduceReport report =
      Reduce({.source = folder / "job.py", .output = folder / "small.py", .err_msg = "has no len"});
  EXPECT_EQ(report.ended, "done");
  EXPECT_THAT(ReadFile(report.output), ::testing::StartsWith("len("));
  EXPECT_THAT(ToJson(report), HasSubstr("\"reproduced\": true"));
}

}  // namespace
}  // namespace heddle::testing
