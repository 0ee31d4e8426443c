#include "heddle/testing/program.h"

#include "heddle/core/text.h"

namespace heddle::testing {
namespace {

using ::testing::HasSubstr;

TEST(Program, TellsItsVersionAndWhatItHas) {
  EXPECT_THAT(RunHeddle({"--version"}).output,
              ::testing::MatchesRegex("heddle [0-9]+\\.[0-9]+\\.[0-9]+\n"));
  const nlohmann::json info = nlohmann::json::parse(RunHeddle({"info", "--json", "-"}).output);
  EXPECT_EQ(info["schema"], 1);
  EXPECT_EQ(info["devices"].size(), 1U + CudaDeviceCount());
  EXPECT_EQ(info["features"]["gpu"]["available"], CudaDeviceCount() > 0);
  EXPECT_EQ(RunHeddle({}).status.code, 2);
  EXPECT_THAT(RunHeddle({"chekc"}).output,
              HasSubstr("no command 'chekc'. The commands are check,"));
  EXPECT_EQ(RunHeddle({"check", "--no-such-flag"}).status.code, 2);
}

TEST(Program, EveryCommandInTheManPageHasHelpWithTheSameExample) {
  const std::string page = RunHeddle({"--internal-man-page"}).output;
  EXPECT_THAT(page, HasSubstr(".B\n\\&\\-n, \\-\\-nproc\\-per\\-node N\n\\&How many ranks"));
  const std::string plain = ReplaceAll(ReplaceAll(page, "\\-", "-"), "\\(aq", "'");
  int commands = 0;
  for (const std::string_view line : Split(page, "\n")) {
    if (!line.starts_with(".SS heddle ")) continue;
    const std::vector<std::string_view> words = Split(line, " ");
    std::vector<std::string> arguments(words.begin() + 2, words.end());
    arguments.emplace_back("--help");
    const std::string help = RunHeddle(arguments).output;
    const size_t heading = help.find("Examples:\n");
    ASSERT_NE(heading, std::string::npos) << line;
    const std::string example(Trim(Split(std::string_view(help).substr(heading), "\n")[1]));
    EXPECT_THAT(example, HasSubstr(line.substr(4)));
    EXPECT_THAT(plain, HasSubstr(example + "\n"));
    ++commands;
  }
  EXPECT_EQ(commands, 14);
}

TEST(Program, BashCompletesCommandsFlagsAndChoices) {
  const auto offers = [](const std::string& typed) {
    const char* script = R"sh(eval "$("$0" completion bash)"; eval "COMP_WORDS=(heddle $1)"
      COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _heddle; printf %s "${COMPREPLY[*]}")sh";
    return RunCommand({.argv = {"bash", "-c", script, HeddleProgram(), typed}}, Deadline::After(60))
        .output;
  };
  EXPECT_EQ(offers("f"), "fix forecast fabric");
  EXPECT_EQ(offers("fabric d"), "diagnose");
  EXPECT_EQ(offers("fabric diagnose x.log --ex"), "--expect --expect-gpus");
  EXPECT_EQ(offers("reduce a.py --backend ''"), "runner subproc");
  EXPECT_EQ(offers("check --js"), "--json");
  EXPECT_EQ(offers("check --html ''"), "");  // Which leaves it to the names of files.
  EXPECT_THAT(RunHeddle({"completion", "csh"}).output, HasSubstr("not for csh"));
}

}  // namespace
}  // namespace heddle::testing
