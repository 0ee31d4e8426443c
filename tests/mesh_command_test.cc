#include "heddle/core/text.h"
#include "heddle/testing/program.h"

namespace heddle::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

std::string Joined(const nlohmann::json& list, const char* separator) {
  std::vector<std::string> words;
  for (const auto& item : list)
    words.push_back(item.is_string() ? item.get<std::string>() : item.dump());
  return Join(words, separator);
}

TEST(MeshCommand, MatchesEveryLayoutThatPyTorchGave) {
  const Path cases = SharedCases("mesh/layout.jsonl");
  SKIP_WITHOUT(cases);
  for (const nlohmann::json& c : ReadJsonLines(cases)) {
    JsonRun run =
        RunForJson({"mesh", "--mesh", Joined(c["mesh"], "x"), "--shape", Joined(c["shape"], ","),
                    "--placements", Joined(c["placements"], ",")});
    ASSERT_EQ(run.status, c.contains("error") ? 2 : 0) << c["id"] << run.text;
    if (c.contains("error")) continue;
    ASSERT_EQ(run.json["ranks"].size(), c["offsets"].size());
    for (size_t rank = 0; rank < c["offsets"].size(); ++rank) {
      EXPECT_EQ(run.json["ranks"][rank], (nlohmann::json{{"rank", rank},
                                                         {"offset", c["offsets"][rank]},
                                                         {"shape", c["local_shapes"][rank]}}))
          << c["id"];
    }
  }
}

TEST(MeshCommand, DrawsAGridThatIsColouredOnlyOnRequestInAPipe) {
  Command command{.argv = {HeddleProgram(), "mesh", "--mesh", "2x4", "--shape", "10,7",
                           "--placements", "R,S1"}};
  command.environment = {{"NO_COLOR", ""}, {"CLICOLOR_FORCE", ""}};
  const std::string plain = RunCommand(command, Deadline::Never()).output;
  EXPECT_THAT(plain, HasSubstr("| 0, 4 | 1, 5 | 2, 6 | 3, 7 |"));
  EXPECT_THAT(plain, Not(HasSubstr("\x1b")));
  command.environment["CLICOLOR_FORCE"] = "1";
  EXPECT_THAT(RunCommand(command, Deadline::Never()).output, HasSubstr("\x1b[38;5;16;48;5;"));
}

TEST(MeshCommand, BadInputNamesItsCause) {
  const auto expect = [](const char* mesh, const char* shape, const char* placements,
                         const char* cause) {
    const CommandResult result =
        RunHeddle({"mesh", "--mesh", mesh, "--shape", shape, "--placements", placements});
    EXPECT_EQ(result.status.code, 2);
    EXPECT_THAT(result.output, HasSubstr(cause));
  };
  expect("2x0", "4", "R,R", "axis 1 has size 0");
  expect("2", "4,4", "S2", "shape [4, 4] has 2 dims");
  expect("2x2", "4", "S0", "one for each axis");
  expect("2", "4", "Q", "'Q' is no placement");
  expect("2", "9999999999,9999999999", "R", "overflows");
}

TEST(Program, TellsItsVersionAndWhatItHas) {
  EXPECT_THAT(RunHeddle({"--version"}).output,
              ::testing::MatchesRegex("heddle [0-9]+\\.[0-9]+\\.[0-9]+\n"));
  const nlohmann::json info = nlohmann::json::parse(RunHeddle({"info", "--json", "-"}).output);
  EXPECT_EQ(info["schema"], 1);
  EXPECT_EQ(info["devices"].size(), 1U + CudaDeviceCount());
  EXPECT_EQ(info["features"]["gpu"]["available"], CudaDeviceCount() > 0);
  EXPECT_EQ(RunHeddle({}).status.code, 2);
  EXPECT_EQ(RunHeddle({"check", "--no-such-flag"}).status.code, 2);
}

}  // namespace
}  // namespace heddle::testing
