#include <bit>

#include "heddle/core/files.h"
#include "heddle/core/text.h"
#include "heddle/testing/mpi.h"
#include "heddle/testing/program.h"

namespace heddle::testing {
namespace {

using nlohmann::json;
using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;
using Words = std::vector<std::string>;

JsonRun RunRanks(int ranks, DeviceKind kind, Words flags) {
  const ScratchFolder folder;
  flags.insert(flags.begin(), {HeddleProgram(), "fabric", "--device", std::string(Name(kind)),
                               "--json", folder / "report.json"});
  const CommandResult run =
      ranks == 1 ? RunCommand({.argv = flags}, Deadline::After(300)) : RunUnderMpi(ranks, flags);
  return {run.status.code, run.output,
          std::filesystem::exists(folder / "report.json")
              ? json::parse(ReadFile(folder / "report.json"))
              : json()};
}

const json& Testcase(const JsonRun& run, const std::string& name) {
  for (const json& testcase : run.json.at("testcases")) {
    if (testcase["name"] == name) return testcase;
  }
  throw Error(name + " is not in the report");
}

int64_t MeasuredCells(const json& testcase) {
  int64_t count = 0;
  for (const json& row : testcase["matrix"])
    count +=
        std::count_if(row.begin(), row.end(), [](const json& cell) { return !cell.is_null(); });
  return count;
}

TEST(FabricCommand, EverySuiteRunsOnTheHostWithFourAndFiveRanks) {
  SKIP_WITHOUT_PROGRAM("mpirun");
  const ScratchFolder folder;
  WriteFile(folder / "plan.csv",
            "header\r\n2, Bandwidth, 0, 1, default, device, egm, read, sm, 4k, =1+1\r\n\r\n1, "
            "latency, 3, 2, 2000, device, ignored, ignored, ignored, ignored, walk\r\n"
            "2, bandwidth, 2, 2, 3, device, multicast, write, multicast, 8192\r\n");
  for (const int ranks : {4, 5}) {
    const JsonRun run = RunRanks(
        ranks, DeviceKind::kCpu,
        {"-b", "64K", "-i", "3", "--latency", "1024", "-a", ranks == 4 ? "reuse" : "unique",
         "--csvInputFile", folder / "plan.csv", "--csvOutputFile", folder / "results.csv"});
    ASSERT_EQ(run.status, 0) << run.text;
    EXPECT_THAT(run.text, HasSubstr("Diagnosis: healthy (host figures"));
    for (const json& testcase : run.json["testcases"]) {
      const std::string name = testcase["name"];
      const bool waived = Contains(name, "cft") || Contains(name, "localized") ||
                          name == "nccl_all_reduce_node_pairs";
      EXPECT_EQ(testcase["waived"], waived) << name;
      EXPECT_EQ(MeasuredCells(testcase) > 0, !waived && !name.starts_with("rack_to_rack")) << name;
    }
    EXPECT_EQ(MeasuredCells(Testcase(run, "device_to_device_bidir_read_tma")), ranks * (ranks - 1));
    EXPECT_THAT(ReadFile(folder / "results.csv"),
                ContainsRegex("host figures.\n1, latency, .*walk, [0-9.]+\n2, bandwidth, 0, 1, 3, "
                              "device, egm, read, sm, 4096, '=1.1, [0-9.]+\n"));
  }
}

HEDDLE_TEST_ON_EACH_DEVICE(FabricOnDevice);

TEST_P(FabricOnDevice, OneRankTestsItsHostAndLocalCopies) {
  for (const char* allocator : {"unique", "reuse", "cudapool"}) {
    const JsonRun run = RunRanks(1, GetParam(),
                                 {"-s", "host", "local", "latency", "-b", "1000064", "-i", "2",
                                  "-a", allocator, "--tmaChunkSize", "1000"});
    ASSERT_EQ(run.status, 0) << run.text;
    for (const char* name :
         {"device_local_copy_tma", "host_to_device_bidirectional_memcpy_sm", "latency_device"})
      EXPECT_GE(MeasuredCells(Testcase(run, name)), 1) << name;
  }
}

TEST_P(FabricOnDevice, BuffersMayExceedFourGiB) {
  if (!on_gpu()) GTEST_SKIP() << "it takes too long on the CPU";
  JsonRun run = RunRanks(1, GetParam(), {"-s", "local", "-b", "5G", "-i", "2"});
  EXPECT_EQ(run.json["diagnosis"]["verdict"], "healthy") << run.text;
  EXPECT_EQ(MeasuredCells(Testcase(run, "device_local_copy_sm")), CudaDeviceCount());
  run = RunRanks(1, GetParam(), {"-s", "local", "-b", "1T"});
  EXPECT_THAT(run.text, AllOf(HasSubstr("untested"), HasSubstr("out of memory")));
}

TEST_P(FabricOnDevice, TwoRanksExchangeVerifiedData) {
  SKIP_WITHOUT_PROGRAM("mpirun");
  for (const char* allocator : {"unique", "reuse", "cudapool"}) {
    JsonRun run = RunRanks(
        2, GetParam(),
        {"-s", "pairwise", "pairwise-tma", "egm", "nccl", "-b", "1M", "-i", "2", "-a", allocator});
    EXPECT_THAT(run.json["corruptions"].dump() + run.json["incidents"].dump(), "[][]") << run.text;
    for (const char* name : {"device_to_device_unidir_write_sm", "device_to_device_bidir_read_ce",
                             "device_to_device_unidir_read_tma"})
      EXPECT_EQ(MeasuredCells(Testcase(run, name)), 2) << name;
    EXPECT_EQ(MeasuredCells(Testcase(run, "nccl_all_reduce_within_nodes")), 1);
  }
}

TEST_P(FabricOnDevice, AFlippedBitIsLocatedAndTheRunGoesOn) {
  SKIP_WITHOUT_PROGRAM("mpirun");
  JsonRun run =
      RunRanks(3, GetParam(),
               {"-t", "device_to_device_unidir_read_sm", "device_to_device_unidir_write_ce", "-b",
                "64K", "-i", "2", "--fault", "corrupt=2-1", "--verify-each-pass"});
  EXPECT_EQ(run.status, 1);
  EXPECT_EQ(run.json["diagnosis"]["verdict"], "corrupt") << run.text;
  ASSERT_EQ(run.json["corruptions"].size(), 4U);
  for (const json& c : run.json["corruptions"])
    EXPECT_TRUE(c["from"] == 2 && c["to"] == 1 && c["words"] == 1 && c["offset"] < 65536 &&
                std::has_single_bit(c["flipped"].get<uint32_t>()))
        << c;
  EXPECT_EQ(MeasuredCells(run.json["testcases"][1]), 6);
}

TEST(FabricCommand, ARankThatDiesOrStallsIsNamedAndFinishedResultsSurvive) {
  SKIP_WITHOUT_PROGRAM("mpirun");
  for (const auto& [fault, rank] : {std::pair{"kill=2", 2}, {"stall=3", 3}, {"stall=0", 0}}) {
    JsonRun run = RunRanks(4, DeviceKind::kCpu,
                           {"-s", "bisect", "-b", "64K", "--timeout", "2", "--fault", fault});
    EXPECT_NE(run.status, 0);
    EXPECT_EQ(run.json["diagnosis"]["gpus"], json::array({rank})) << run.text;
    EXPECT_THAT(run.text, HasSubstr("the phase 'copying' of bisect_device_to_device_read_sm"));
    EXPECT_EQ(MeasuredCells(run.json["testcases"][0]), 4);
  }
}

TEST(FabricCommand, RanksThatSeeDifferentTemporaryFoldersStart) {
  SKIP_WITHOUT_PROGRAM("mpirun");
  const ScratchFolder folder;
  const auto walled = [&](const Words& command) {
    Words words{
        "unshare",    "-m", "sh", "-c", R"(mount -t tmpfs none "$0" && TMPDIR="$0" exec "$@")",
        folder.path()};
    words.insert(words.end(), command.begin(), command.end());
    return words;
  };
  if (!RunCommand({.argv = walled({"true"})}, Deadline::After(60)).status.ok())
    GTEST_SKIP() << "it takes a mount namespace";
  const CommandResult run = RunUnderMpi(
      2, walled({HeddleProgram(), "fabric", "--device", "cpu", "-s", "local", "-b", "64K"}));
  EXPECT_THAT(run.output, AllOf(HasSubstr("Done device_local_copy"),
                                HasSubstr("Diagnosis: untested"), HasSubstr("containers")));
}

TEST(FabricCommand, ALoneProcessHasAWatchdogToo) {
  JsonRun run = RunRanks(1, DeviceKind::kCpu,
                         {"-s", "local", "-b", "64K", "--timeout", "0.5", "--fault", "stall=0"});
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.text, HasSubstr("hung in the phase 'copying' of device_local_copy_sm"));
  EXPECT_EQ(MeasuredCells(run.json["testcases"][0]), 1);
}

TEST(FabricCommand, TextHasNvloomsLayout) {
  const Words flags{"fabric",
                    "--simulate",
                    "2",
                    "--noise=0",
                    "--iter",
                    "4",
                    "-c",
                    "1",
                    "-b",
                    "512",
                    "-t",
                    "device_to_device_unidir_write_ce",
                    "multicast_all_to_all_cft_mc",
                    "--bandwidthUnit",
                    "t"};
  EXPECT_THAT(
      RunHeddle(flags).output,
      AllOf(HasSubstr("taken as 512 MiB"), HasSubstr("Iteration count: 4\n"),
            HasSubstr("Process 1 (sim000): device 1: NVIDIA GB200 simulated (00000009:01:00); "
                      "rackGuid: SIM00\n\nRunning device_to_device_unidir_write_ce_iter_0\n"
                      "\t0\t1\t\n0\tN/A\t0.78\t\n1\t0.78\tN/A\t\n\nMin "
                      "device_to_device_unidir_write_ce 0.78 TB/s\n"),
            HasSubstr("Running multicast_all_to_all_cft_mc_iter_0\ntestcase WAIVED\n")));
  EXPECT_THAT(RunHeddle({"fabric", "--simulate", "73", "-r", "--gpuToRackSamples", "1", "-t",
                         "gpu_to_rack_device_to_device_unidir_read_ce"})
                  .output,
              AllOf(HasSubstr("\tSIM00-0\t| \tSIM01-0\t\n"),
                    ContainsRegex("\n72\t[0-9.]+;.72-[0-9]+.\t.\tN/A\t\n")));
  EXPECT_EQ(json::parse(
                RunHeddle({"fabric", "--simulate", "4", "-s", "bisect", "--output-format", "json"})
                    .output)["backend"],
            "simulated");
}

TEST(FabricCommand, UnderNvloomsNameItHasNvloomsExitStatuses) {
  const ScratchFolder folder;
  std::filesystem::create_symlink(HeddleProgram(), folder / "nvloom_cli");
  for (const auto& [flags, ours, theirs] :
       std::vector<std::tuple<Words, int, int>>{{{"-s", "pairwise"}, 0, 0},
                                                {{"-s", "pairwise", "--fault", "gpu=1:0.5"}, 1, 0},
                                                {{"-s", "pairwise-cft"}, 2, 0},
                                                {{"-s", "pairwise", "--fault", "corrupt=1"}, 1, 1},
                                                {{"-s", "nothing"}, 2, 1},
                                                {{"-c", "2", "-d", "1"}, 2, 1},
                                                {{"-b", "100B"}, 2, 1},
                                                {{"--fault", "gpu=8:0.5"}, 2, 1},
                                                {{"--b", "1"}, 2, 1},
                                                {{"-s", "bisect", "--expect-gpus", "72"}, 1, 0}}) {
    Words words = flags;
    words.insert(words.begin(), {folder / "nvloom_cli", "--simulate", "8"});
    EXPECT_EQ(RunCommand({.argv = words}, Deadline::After(60)).status.code, theirs)
        << Join(flags, " ");
    words[0] = "fabric";
    EXPECT_EQ(RunHeddle(words).status.code, ours) << Join(flags, " ");
  }
}

TEST(FabricCommand, PlainMatricesGetTheirFindings) {
  struct Case {
    std::string name;
    Words causes;
    std::vector<int> gpus;
    std::vector<std::vector<int>> groups;
  };
  const std::vector<Case> cases{{.name = "healthy_two_nodes"},
                                {.name = "healthy_with_outliers"},
                                {.name = "two_groups", .groups = {{0, 1, 2, 3}, {4, 5, 6, 7}}},
                                {.name = "one_slow_gpu", .causes = {"gpu"}, .gpus = {3}},
                                {.name = "slower_than_host", .causes = {"everything"}},
                                {.name = "racks_below_reference", .causes = {"everything"}},
                                {.name = "host_direction_gap", .causes = {"direction_gap"}}};
  for (const Case& expected : cases) {
    SCOPED_TRACE(expected.name);
    JsonRun run =
        RunForJson({"fabric", "diagnose", "tests/fabric/matrices/" + expected.name + ".json"});
    EXPECT_EQ(run.status, expected.causes.empty() ? 0 : 1) << run.text;
    json& diagnosis = run.json["diagnosis"];
    Words causes;
    for (const json& finding : diagnosis["findings"]) causes.push_back(finding["cause"]);
    EXPECT_EQ(causes, expected.causes);
    EXPECT_EQ(diagnosis["gpus"], json(expected.gpus));
    EXPECT_EQ(diagnosis["groups"], json(expected.groups));
  }
}

TEST(FabricCommand, TheSlurmPrologDrainsWithOneLine) {
  const ScratchFolder folder;
  std::filesystem::create_symlink(HeddleProgram(), folder / "heddle");
  WriteFile(folder / "scontrol", "#!/bin/sh\nprintf '<%s>' \"$@\"\n");
  std::filesystem::permissions(folder / "scontrol", std::filesystem::perms::owner_all);
  const auto prolog = [&](Words flags) {
    flags.insert(flags.begin(),
                 {"env", "-i", "HEDDLE_PROLOG_PATH=" + folder.path().string(), "SLURMD_NODENAME=n7",
                  "/bin/sh", "examples/slurm_prolog.sh", "--simulate", "8"});
    const CommandResult run = RunCommand({.argv = flags}, Deadline::After(60));
    return std::to_string(run.status.code) + run.output;
  };
  EXPECT_EQ(prolog({"-s", "pairwise"}), "0");
  EXPECT_THAT(
      prolog({"-s", "pairwise", "--fault", "gpu=3:0.9"}),
      ContainsRegex(
          "^1<update><NodeName=n7><State=DRAIN><Reason=heddle: degraded: GPU 3 [^\n]* links>$"));
  EXPECT_THAT(prolog({"-s", "pairwise-cft"}), HasSubstr("<Reason=heddle: untested: "));
}

TEST(FabricCommand, AFolderIsAFleetAndAFileThatCannotBeReadIsNotHealthy) {
  const ScratchFolder folder;
  std::filesystem::create_directory(folder / "logs");
  WriteFile(folder / "logs/a.log", ReplaceAll(ReadFile("tests/fabric/nvloom.txt"), "351.", "372."));
  EXPECT_EQ(RunHeddle({"fabric", "diagnose", folder / "logs"}).status.code, 0);
  WriteFile(folder / "logs/b.log", "");
  EXPECT_EQ(RunHeddle({"fabric", "diagnose", folder / "logs"}).status.code, 2);
  JsonRun run = RunForJson({"fabric", "diagnose", folder / "logs", "tests/fabric/nvlink.txt"});
  EXPECT_EQ(run.status, 1);
  EXPECT_EQ(run.json["machines"].size(), 3U);
  EXPECT_EQ(run.json["machines"][0]["diagnosis"]["gpus"], json::array({2}));
}

TEST(FabricCommand, ThePageListsEachFindingOnce) {
  const ScratchFolder folder;
  RunHeddle({"fabric", "plot", "tests/fabric/nvbandwidth.txt", "-p", folder.path()});
  const std::string page = ReadFile(folder / "fabric.html");
  ASSERT_THAT(page, HasSubstr("keeps 94"));
  EXPECT_EQ(page.find("keeps 94"), page.rfind("keeps 94"));
}

TEST(FabricCommand, ARunWritesItsPage) {
  const ScratchFolder folder;
  RunHeddle({"fabric", "--simulate", "8", "-t", "device_to_device_unidir_write_ce", "--fault",
             "gpu=5:0.8", "--html", folder / "run.html"});
  EXPECT_THAT(ReadFile(folder / "run.html"), AllOf(HasSubstr("<title>heddle fabric: degraded"),
                                                   HasSubstr("GPU 5"), HasSubstr("data-values")));
}

TEST(FabricCommand, ACsvPatternInUtf16IsRefusedByName) {
  const ScratchFolder folder;
  WriteFile(folder / "plan.csv", std::string("\xff\xfe#\0\n\0", 6));
  const CommandResult run =
      RunHeddle({"fabric", "--simulate", "4", "-s", "csv", "--csvInputFile", folder / "plan.csv"});
  EXPECT_EQ(run.status.code, 2);
  EXPECT_THAT(run.output, HasSubstr("plan.csv: it is UTF-16"));
}

TEST(FabricCommand, PlotsAndMetricsKeepALogsTextAsText) {
  const ScratchFolder folder;
  const Path log =
      Mutate("tests/fabric/nvloom.txt", {{"Process 2 (n0)", "Process 2 (<script>\"&)"}}, folder);
  const CommandResult plot = RunCommand(
      {.argv = {"sh", "-c",
                R"(cat "$1" | "$0" fabric plot -p out --histogram --file_format png,svg,pdf,html)",
                HeddleProgram(), log},
       .folder = folder.path()},
      Deadline::After(60));
  ASSERT_TRUE(plot.status.ok()) << plot.output;
  const std::string stem = folder / "out/device_to_device_unidir_write_ce";
  EXPECT_TRUE(ReadFile(stem + ".png").starts_with("\x89PNG") &&
              ReadFile(stem + "_histogram.pdf").starts_with("%PDF"));
  for (const std::string& file : {stem + ".svg", (folder / "out/fabric.html").string()})
    EXPECT_THAT(ReadFile(file), AllOf(HasSubstr("&#60;script&#62;"), Not(HasSubstr("<script>")),
                                      HasSubstr("#d0021b"), HasSubstr(">351.7<")));
  EXPECT_EQ(
      RunHeddle({"fabric", "diagnose", log, "--prometheus", folder / "fabric.prom"}).status.code,
      1);
  EXPECT_THAT(ReadFile(folder / "fabric.prom"),
              AllOf(HasSubstr(R"(verdict="degraded"} 1)"),
                    HasSubstr(R"(rank="2",host="<script>\"&",pci="00000000:38:00",rack="RA"} 1)")));
  WriteFile(folder / "odd.txt", "Running ../u_p\n0 1\n0 N/A 1.00\n1 2.00 N/A\n");
  EXPECT_THAT(RunHeddle({"fabric", "plot", "odd.txt"}, folder.path()).output,
              HasSubstr("./___u_p.png"));
  EXPECT_THAT(RunHeddle({"fabric", "plot", log, "-l", "900"}).output,
              HasSubstr("exclude all the data"));
  EXPECT_THAT(RunHeddle({"fabric", "diagnose", log, "--json", log}).output,
              HasSubstr("it is the input"));
}

}  // namespace
}  // namespace heddle::testing
