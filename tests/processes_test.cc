#include "heddle/core/files.h"
#include "heddle/core/text.h"
#include "heddle/testing/mpi.h"
#include "heddle/testing/program.h"

namespace heddle::testing {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;

CommandResult RunOdd(const std::string& fault, DeviceKind kind,
                     const std::string& launcher = "mpirun") {
  return RunUnderMpi(
      3, {HeddleProgram().parent_path() / "test_odd_process", fault, std::string(Name(kind))}, {},
      launcher);
}

void ExpectShardedTestsPass(int processes, DeviceKind kind, const std::string& transport,
                            const std::string& launcher = "mpirun") {
  // Under Bazel each file of tests is a program of its own.
  const Path sharded =
      FindProgram(HeddleProgram().parent_path() / "sharded_test").value_or(ThisProgram());
  const CommandResult run = RunUnderMpi(
      processes,
      {sharded, "--gtest_color=no", "--gtest_filter=Sharded.*/" + std::string(Name(kind))},
      {{"HEDDLE_TEST_TRANSPORT", transport},
       // If this program runs one shard of its tests, its children must still run all of theirs.
       {"GTEST_TOTAL_SHARDS", "1"},
       {"GTEST_SHARD_INDEX", "0"},
       {"HEDDLE_TRANSPORT", transport == "MPI" ? "host" : ""}},
      launcher);
  EXPECT_TRUE(run.status.ok()) << run.output;
  EXPECT_THAT(run.output, HasSubstr("[       OK ] Sharded.ChainsOfOperationsEqualOneDevice"));
}

HEDDLE_TEST_ON_EACH_DEVICE(Processes);

TEST_P(Processes, TwoEqualOneDevice) {
  SKIP_WITHOUT_PROGRAM("mpirun");
  ExpectShardedTestsPass(2, GetParam(), on_gpu() ? "NCCL" : "MPI");
}

TEST_P(Processes, ThreeEqualOneDeviceThroughMpi) {
  SKIP_WITHOUT_PROGRAM("mpirun");
  ExpectShardedTestsPass(3, GetParam(), "MPI");
}

TEST_P(Processes, FourEqualOneDevice) {
  SKIP_WITHOUT_PROGRAM("mpirun");
  ExpectShardedTestsPass(4, GetParam(), on_gpu() ? "NCCL" : "MPI");
}

TEST_P(Processes, OneThatDiesStopsOrLeavesIsNamed) {
  SKIP_WITHOUT_PROGRAM("mpirun");
  for (const auto& [fault, words] :
       {std::pair{"kill", "died"}, {"stop", "stalled"}, {"exit", "has exited"}}) {
    const CommandResult run = RunOdd(fault, GetParam());
    EXPECT_FALSE(run.status.ok() || run.status.timed_out);
    EXPECT_THAT(
        run.output,
        AllOf(ContainsRegex(std::string("caught: process 1 .ranks 2..3, pid [0-9]+ on [^)]*. ") +
                            words),
              HasSubstr("odd_process.cc:")));
    const size_t pid = run.output.find("ranks 2..3, pid ");
    EXPECT_TRUE(pid != std::string::npos && Ends(std::stoi(run.output.substr(pid + 16))));
  }
}

TEST(ProcessesOnTheCpu, TheSameBuildRunsUnderMpich) {
  SKIP_WITHOUT_PROGRAM("mpirun.mpich");
  ExpectShardedTestsPass(3, DeviceKind::kCpu, "MPI", "mpirun.mpich");
  EXPECT_THAT(RunOdd("stop", DeviceKind::kCpu, "mpirun.mpich").output,
              ContainsRegex("process 1 .* stalled"));
}

// Process 1 makes a call of another size, which only a process of the same job can notice.
CommandResult RunMismatchUnderMpich(const std::map<std::string, std::string>& environment,
                                    const std::vector<std::string>& flags = {}) {
  return RunUnderMpi(3, {HeddleProgram().parent_path() / "test_odd_process", "size", "cpu"},
                     environment, "mpirun.mpich", flags);
}

TEST(ProcessesOnTheCpu, HydrasPmiPortGivesOneJob) {
  SKIP_WITHOUT_PROGRAM("mpirun.mpich");
  EXPECT_THAT(RunMismatchUnderMpich({}, {"-pmi-port"}).output,
              HasSubstr("different calls:\n  process 1 "));
  // As on one node of a Slurm job, where srun starts Hydra's proxy.
  EXPECT_THAT(RunMismatchUnderMpich({{"SLURM_STEP_NUM_TASKS", "1"}}, {"-pmi-port"}).output,
              HasSubstr("different calls:\n  process 1 "));
}

TEST(ProcessesOnTheCpu, TheSameBuildRunsOnTheStandardAbi) {
  SKIP_WITHOUT_PROGRAM("mpirun.mpich");
  const ScratchFolder folder;
  const Path library = folder / "libmpi_abi.so";
  const CommandResult built =
      RunCommand({.argv = {"cc", "-shared", "-fPIC", "tests/mpi/standard_abi.c",
                           "-l:libmpich.so.12", "-o", library}},
                 Deadline::After(120));
  ASSERT_TRUE(built.status.ok()) << built.output;
  EXPECT_THAT(RunMismatchUnderMpich({{"HEDDLE_MPI_LIBRARY", library}}).output,
              HasSubstr("different calls:\n  process 1 "));
}

TEST(ProcessesOnTheCpu, CallsThatDifferAreSetAgainstTheMajority) {
  SKIP_WITHOUT_PROGRAM("mpirun");
  for (const auto& [fault, call] : {std::pair{"size", "AllReduce .sum. of f32 from .5."},
                                    {"type", "AllReduce .sum. of f16"},
                                    {"op", "AllReduce .max."},
                                    {"call", "ReduceScatter"},
                                    {"root", "Broadcast of f32 from .4. on rank 3"},
                                    {"mesh", "DeviceMesh of 7"}}) {
    const CommandResult run = RunOdd(fault, DeviceKind::kCpu);
    EXPECT_EQ(run.status.code, 1);
    EXPECT_THAT(run.output,
                ContainsRegex(std::string("different calls:\n  process 1 [^\n]*: ") + call +
                              "[^\n]*odd_process.cc:[0-9]+\n  processes 0, 2: "));
  }
}

TEST(ProcessesOnTheCpu, ARemotePieceCannotBeRead) {
  SKIP_WITHOUT_PROGRAM("mpirun");
  EXPECT_THAT(RunOdd("read", DeviceKind::kCpu).output,
              HasSubstr("cannot read f32[4] of rank 0 on cpu of process 0"));
}

TEST(ProcessesOnTheCpu, OneTraceHoldsEveryRank) {
  SKIP_WITHOUT_PROGRAM("mpirun");
  const ScratchFolder folder;
  const CommandResult run = RunOdd(folder / "trace.json", DeviceKind::kCpu);
  ASSERT_TRUE(run.status.ok()) << run.output;
  EXPECT_THAT(
      ReadFile(folder / "trace.json"),
      AllOf(HasSubstr("rank 0 on cpu"), HasSubstr("rank 5 on cpu"), HasSubstr("process 2")));
}

TEST(ProcessesOnTheCpu, AMissingLibraryIsExplained) {
  const CommandResult run = RunCommand(
      {.argv = {HeddleProgram().parent_path() / "test_odd_process", "none", "cpu"},
       .environment = {{"SLURM_STEP_NUM_TASKS", "2"}, {"HEDDLE_MPI_LIBRARY", "libabsent.so"}}},
      Deadline::After(60));
  EXPECT_THAT(run.output, AllOf(HasSubstr("no MPI library"), HasSubstr("libabsent.so")));
}

}  // namespace
}  // namespace heddle::testing
