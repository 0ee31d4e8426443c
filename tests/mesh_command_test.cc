#include "heddle/core/text.h"
#include "heddle/mesh/collectives.h"
#include "heddle/testing/program.h"
#include "heddle/testing/sharded.h"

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
  const auto cases = ReadJsonLines("tests/mesh/layout.jsonl");
  ASSERT_FALSE(cases.empty());
  for (const nlohmann::json& c : cases) {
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

TEST(MeshCommand, PlansReachPyTorchsSlicesWithFewerCollectives) {
  const auto cases = ReadJsonLines("tests/mesh/redistribute.jsonl");
  ASSERT_FALSE(cases.empty());
  size_t ours = 0;
  size_t theirs = 0;
  for (const nlohmann::json& c : cases) {
    SCOPED_TRACE(c["id"].dump());
    const MeshShape mesh(c["mesh"].get<Shape>());
    const std::string from = Joined(c["src"], ",");
    const std::string to = Joined(c["dst"], ",");
    JsonRun run = RunForJson({"mesh", "--mesh", mesh.ToString(), "--shape", Joined(c["shape"], ","),
                              "--placements", from, "--to", to});
    ASSERT_EQ(run.status, 0) << run.text;
    const Tensor whole = Iota(LogicalGpu::Host(), c["shape"].get<Shape>());
    const DTensor moved = Redistribute(
        WithUnequalTerms(whole, DeviceMesh(mesh), ParsePlacements(from)), ParsePlacements(to));
    EXPECT_TRUE(Holds(moved, whole, 1e-4));
    if (c.contains("error")) continue;  // PyTorch makes no Partial on request.
    for (int rank = 0; rank < mesh.ranks(); ++rank) {
      EXPECT_EQ(run.json["ranks"][rank]["offset"], c["offsets"][rank]);
      EXPECT_EQ(run.json["ranks"][rank]["shape"], c["local_shapes"][rank]);
      EXPECT_EQ(moved.local(rank).shape(), c["local_shapes"][rank].get<Shape>());
    }
    EXPECT_LE(run.json["steps"].size(), c["collectives"].size());
    ours += run.json["steps"].size();
    theirs += c["collectives"].size();
  }
  EXPECT_LT(ours, theirs);
}

TEST(MeshCommand, PlansMergeAxesAndCountBytes) {
  const auto steps = [](const char* from, const char* to) {
    std::vector<std::string> words;
    const JsonRun run = RunForJson({"mesh", "--mesh", "2x4", "--shape", "64,64", "--dtype", "u8",
                                    "--placements", from, "--to", to});
    for (const auto& step : run.json["steps"])
      words.push_back(step["op"].get<std::string>() + step["mesh_dims"].dump() +
                      step["bytes_per_rank"].dump());
    return Join(words, " ");
  };
  EXPECT_EQ(steps("Psum,Psum", "R,R"), "all_reduce[0,1]7168");
  EXPECT_EQ(steps("Psum,Psum", "S1,S0"), "reduce_scatter[0,1]3584");
  EXPECT_EQ(steps("S0,S1", "R,R"), "all_gather[0,1]3584");
  EXPECT_EQ(steps("S0,S1", "S1,S0"), "all_to_all[0,1]512");
  EXPECT_EQ(steps("R,S1", "S0,R"), "all_gather[1]1536");
  EXPECT_EQ(steps("R,Psum", "S0,R"), "all_reduce[1]3072");
  EXPECT_EQ(steps("S0,Psum", "R,R"), "all_reduce[1]3072 all_gather[0]2048");
  EXPECT_EQ(steps("S0,Psum", "S1,S0"), "reduce_scatter[1]1536 all_to_all[0,1]512");
  EXPECT_EQ(steps("R,S0", "S1,Psum"), "");
  EXPECT_THAT(RunHeddle({"mesh", "--mesh", "dp=2,tp=4", "--shape", "64,64", "--placements",
                         "R,Pmax", "--to", "R,S0"})
                  .output,
              HasSubstr("reduce_scatter (max)  tp         4              12 KiB"));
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

}  // namespace
}  // namespace heddle::testing
