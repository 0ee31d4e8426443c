#include "heddle/pyhost/stacks.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>

#include "heddle/core/files.h"
#include "heddle/core/text.h"
#include "heddle/pyhost/user_frame.h"

namespace heddle::pyhost {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

TEST(ParseTracebacks, SeparatesFramesMessageAndOtherOutput) {
  const ParsedOutput output = ParseTracebacks(R"(step 1
Traceback (most recent call last):
  File "/job/train.py", line 12, in <module>
    step()
  File "/job/train.py", line 7, in step
    raise ValueError("bad\nshape")
    ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
ValueError: bad
shape)");
  ASSERT_EQ(output.tracebacks.size(), 1);
  EXPECT_THAT(output.tracebacks[0].frames, ElementsAre(Frame{"/job/train.py", 12, "<module>"},
                                                       Frame{"/job/train.py", 7, "step"}));
  EXPECT_EQ(output.tracebacks[0].type, "ValueError");
  EXPECT_EQ(output.tracebacks[0].text, "ValueError: bad\nshape\n");
  EXPECT_EQ(output.plain, "step 1\n");
}

TEST(ParseTracebacks, ListsTheCauseFirstAndDropsRankLabels) {
  const ParsedOutput output = ParseTracebacks(R"([rank1]: Traceback (most recent call last):
[rank1]:   File "a.py", line 2, in load
[rank1]: KeyError: 'lr'
[rank1]: During handling of the above exception, another exception occurred:
[rank1]: Traceback (most recent call last):
[rank1]:   File "a.py", line 4, in load
[rank1]: KeyboardInterrupt)");
  ASSERT_EQ(output.tracebacks.size(), 2);
  EXPECT_EQ(output.tracebacks[0].text, "KeyError: 'lr'\n");
  EXPECT_EQ(output.tracebacks[1].type, "KeyboardInterrupt");
  EXPECT_THAT(output.tracebacks[1].frames, ElementsAre(Frame{"a.py", 4, "load"}));
}

TEST(ParseTracebacks, ReadsASyntaxErrorWhichHasNoHeadingAndNoFunction) {
  const ParsedOutput output = ParseTracebacks("  File \"a.py\", line 3\n    (\nSyntaxError: no");
  ASSERT_EQ(output.tracebacks.size(), 1);
  EXPECT_THAT(output.tracebacks[0].frames, ElementsAre(Frame{"a.py", 3, ""}));
  EXPECT_EQ(output.tracebacks[0].type, "SyntaxError");
}

TEST(ParseTracebacks, TakesLinesThatOnlyResembleFramesAsPlainOutput) {
  for (const std::string line : {"  File \"a.py\"", "  File \", line 3", "File \"a\", line 3"}) {
    const ParsedOutput output = ParseTracebacks(line);
    EXPECT_THAT(output.tracebacks, IsEmpty()) << line;
    EXPECT_EQ(output.plain, line + "\n");
  }
}

TEST(ParseThreadDump, GivesEachThreadOutermostFirst) {
  const std::vector<Stack> threads = ParseThreadDump(R"(Fatal Python error: Segmentation fault

Thread 0x00007f01 (most recent call first):
  <no Python frame>

Thread 0x00007f02 (most recent call first):
  File "/usr/lib/python3.11/threading.py", line ??? in wait

Current thread 0x00007f03 (most recent call first):
  File "/logged in here/train.py", line 7 in step
  File "/logged in here/train.py", line 12 in <module>

Extension modules: torch._C (total: 1))");
  EXPECT_THAT(threads, ElementsAre(Stack{{"/usr/lib/python3.11/threading.py", 0, "wait"}},
                                   Stack{{"/logged in here/train.py", 12, "<module>"},
                                         {"/logged in here/train.py", 7, "step"}}));
  EXPECT_THAT(ParseThreadDump(""), IsEmpty());
}

TEST(UserFrame, FollowsTheTableThatPythonIsTestedOnToo) {
  const std::map<std::string_view, Origin> origins{
      {"user", Origin::kUser}, {"library", Origin::kLibrary}, {"runtime", Origin::kRuntime}};
  const std::string table = ReadFile("heddle/pyhost/frame_origins.txt");
  int cases = 0;
  for (const std::string_view row : Split(table, "\n")) {
    if (row.empty() || row.starts_with('#')) continue;
    const size_t space = row.find(' ');
    EXPECT_EQ(OriginOf(row.substr(space + 1)), origins.at(row.substr(0, space))) << row;
    ++cases;
  }
  EXPECT_GT(cases, 0);
}

TEST(UserFrame, IsTheInnermostOfTheUsersAndOtherwiseOfALibrarys) {
  const Frame runtime{"/usr/lib/python3.11/runpy.py", 1};
  const Frame outer_library{"/venv/site-packages/trainer/loop.py", 2};
  const Frame inner_library{"/venv/site-packages/trainer/step.py", 3};
  const Frame outer_user{"train.py", 4};
  const Frame inner_user{"model.py", 5};
  const Stack mixed{runtime, outer_user, outer_library, inner_user, inner_library, runtime};
  EXPECT_EQ(*FindUserFrame(mixed), inner_user);
  const Stack installed{runtime, outer_library, inner_library, runtime};
  EXPECT_EQ(*FindUserFrame(installed), inner_library);
  EXPECT_EQ(FindUserFrame({runtime}), nullptr);
}

}  // namespace
}  // namespace heddle::pyhost
