#include <sys/stat.h>

#include <atomic>
#include <cmath>

#include "heddle/core/element.h"
#include "heddle/core/random.h"
#include "heddle/core/sizes.h"
#include "heddle/core/text.h"
#include "heddle/core/thread_pool.h"
#include "heddle/testing/testing.h"

namespace heddle {
namespace {

using ::testing::HasSubstr;

TEST(Sizes, BytesReadAsPeopleWriteThem) {
  EXPECT_EQ(ParseBytes("4096", ""), 4096);
  for (const char* text : {"80G", "80g", "80GB", "80 GiB", " 81920M "})
    EXPECT_EQ(ParseBytes(text, ""), 80LL << 30) << text;
  EXPECT_EQ(ParseBytes("1.5K", ""), 1536);
  for (const char* text : {"", "G", "-1G", "12Q", "nan"})
    EXPECT_REFUSED(ParseBytes(text, "--memory"), "--memory");
  EXPECT_REFUSED(ParseBytes("9E", ""), "overflows");
  EXPECT_EQ(FormatBytes(1023), "1023 B");
  EXPECT_EQ(FormatBytes(3LL << 29), "1.5 GiB");
}

TEST(Shape, ParsesAndRefuses) {
  for (const char* text : {"10,7", "10x7", "[10, 7]", "(10, 7,)"})
    EXPECT_EQ(ParseShape(text), (Shape{10, 7})) << text;
  EXPECT_EQ(ParseShape(""), Shape());
  EXPECT_REFUSED(ParseShape("10,,7"), "not a whole number");
  EXPECT_REFUSED(ParseShape("10,-7"), "negative");
  EXPECT_REFUSED(ParseShape("99999999999999999999"), "overflows");
  EXPECT_REFUSED(ParseShape("0,4294967296,4294967296"), "overflows");
  EXPECT_REFUSED(ParseShape("1,1,1,1,1,1,1,1,1"), "limit is 8");
}

template <typename T>
void ExpectRoundsToNearestEven(uint16_t infinity) {
  const auto value = [](int bits) {
    return Convert<double>(BitCast<T>(static_cast<uint16_t>(bits)));
  };
  for (int bits = 0; bits + 1 < infinity; ++bits) {
    const double middle = (value(bits) + value(bits + 1)) / 2;
    ASSERT_EQ(Convert<T>(-value(bits)).bits, bits | 0x8000);
    ASSERT_EQ(Convert<T>(middle).bits, bits + bits % 2);
    // A float cannot tell these from the middle, so they catch double rounding.
    ASSERT_EQ(Convert<T>(std::nextafter(middle, 0)).bits, bits);
    ASSERT_EQ(Convert<T>(std::nextafter(middle, 1e300)).bits, bits + 1);
  }
  EXPECT_EQ(Convert<T>(1e300).bits, infinity);
  EXPECT_EQ(value(infinity), INFINITY);
  EXPECT_TRUE(std::isnan(Convert<float>(Convert<T>(NAN))));
}

TEST(Element, EverySixteenBitFloatRoundsToNearestEven) {
  EXPECT_EQ(Convert<double>(BitCast<Half>(uint16_t{1})), 0x1p-24);
  EXPECT_EQ(Convert<double>(BitCast<Half>(uint16_t{0x7bff})), 65504);
  ExpectRoundsToNearestEven<Half>(0x7c00);
  ExpectRoundsToNearestEven<BFloat16>(0x7f80);
}

TEST(Element, FloatsSaturateAsIntegers) {
  EXPECT_EQ(Convert<int8_t>(300.0), 127);
  EXPECT_EQ(Convert<int64_t>(-1e30F), INT64_MIN);
  EXPECT_EQ(Convert<int32_t>(NAN), 0);
  EXPECT_EQ(Convert<int16_t>(-2.9), -2);
}

TEST(Text, QuotedWordsSurviveAShell) {
  const std::string word = "it's $HOME `x` \"y\"\n*";
  EXPECT_EQ(
      RunCommand({.argv = {"sh", "-c", "printf %s " + ShellQuote(word)}}, Deadline::Never()).output,
      word);
  EXPECT_EQ(ShellQuote("seq=100,dim=4"), "seq=100,dim=4");
  EXPECT_EQ(Printable("a\x1b[2J\r\nb"), "a?[2J\nb");
  EXPECT_EQ(LastLines("a\nb\nc\n", 1), "[2 lines before]\nc");
  EXPECT_EQ(FirstLines("a\nb\nc\n", 2), "a\nb\n[1 line more]");
}

TEST(Text, ControlCharactersOfEveryKindAreReplaced) {
  EXPECT_EQ(Printable("a\x1b\u009b\u2028\u202e\x9b\u00e9\u2014\r\n\tb"), "a?????\u00e9\u2014\n\tb");
  EXPECT_EQ(OneLine("a\n\tb"), "a\\n\\tb");
}

TEST(Files, AtomicWriteKeepsLinksAndModes) {
  const ScratchFolder folder;
  WriteFile(folder / "real", "old");
  chmod((folder / "real").c_str(), 0750);
  std::filesystem::create_symlink("real", folder / "link");
  WriteFileAtomically(folder / "link", "new");
  EXPECT_TRUE(std::filesystem::is_symlink(folder / "link"));
  EXPECT_EQ(ReadFile(folder / "real"), "new");
  EXPECT_EQ(std::filesystem::status(folder / "real").permissions(),
            static_cast<std::filesystem::perms>(0750));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 2);
  EXPECT_REFUSED(RequireWritable(folder / "no/such"), "No such file");
}

TEST(Files, ReadRefusesWhatWouldBlockOrFlood) {
  const ScratchFolder folder;
  mkfifo((folder / "pipe").c_str(), 0600);
  WriteFile(folder / "big", "12345");
  EXPECT_REFUSED(ReadFile(folder / "pipe"), "not a regular file");
  EXPECT_REFUSED(ReadFile(folder.path()), "folder");
  EXPECT_REFUSED(ReadFile(folder / "big", 4), "limit is 4 B");
}

TEST(Process, ReportsHowAChildEnded) {
  const auto run = [](const char* script) {
    return RunCommand({.argv = {"sh", "-c", script}, .environment = {{"WORD", "x"}}},
                      Deadline::Never());
  };
  EXPECT_EQ(run("echo $WORD; echo y >&2; exit 3").output, "x\ny\n");
  EXPECT_EQ(run("exit 3").status.Describe(), "exited with status 3");
  EXPECT_THAT(run("kill -SEGV $$").status.Describe(), HasSubstr("SIGSEGV"));
  EXPECT_REFUSED(RunCommand({.argv = {"no-such-program"}}, Deadline::Never()), "no-such-program");
}

TEST(Process, EndsTheWholeGroup) {
  const CommandResult left =
      RunCommand({.argv = {"sh", "-c", "sleep 600 & echo $!"}}, Deadline::Never());
  EXPECT_TRUE(left.status.ok());
  EXPECT_TRUE(testing::Ends(std::stoi(left.output)));
  EXPECT_TRUE(RunCommand({.argv = {"yes"}}, Deadline::After(0.1)).status.timed_out);
}

TEST(Process, KeepsBothEndsOfAFlood) {
  const std::string output =
      RunCommand({.argv = {"sh", "-c", "echo first; head -c 30000000 /dev/zero; echo last"}},
                 Deadline::Never())
          .output;
  EXPECT_LT(output.size(), 5U << 20);
  EXPECT_TRUE(output.starts_with("first") && output.ends_with("last\n"));
}

TEST(ThreadPool, NestedLoopsCoverEveryIndexOnce) {
  std::vector<std::atomic<int>> visits(100 * 100);
  ParallelFor(100, 1, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      ParallelFor(100, 3, [&](int64_t first, int64_t last) {
        while (first < last) ++visits[row * 100 + first++];
      });
    }
  });
  for (const std::atomic<int>& count : visits) ASSERT_EQ(count, 1);
  EXPECT_REFUSED(ParallelFor(100, 1, [](int64_t, int64_t) { throw UsageError("inside"); }),
                 "inside");
}

}  // namespace
}  // namespace heddle
