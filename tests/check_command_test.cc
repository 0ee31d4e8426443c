#include <sched.h>

#include <csignal>
#include <thread>

#include "heddle/core/files.h"
#include "heddle/core/text.h"
#include "heddle/testing/program.h"

namespace heddle::testing {
namespace {

using nlohmann::json;
using ::testing::AllOf;
using ::testing::HasSubstr;

json Span(int first, int last) { return json::array({{first, last}}); }

// A kernel with the usual attention arguments, and `body`.
Path WriteKernel(const ScratchFolder& folder, const std::string& body,
                 const char* name = "kernel.cc") {
  WriteFile(folder / name,
            "#include <stdio.h>\n#include <stdlib.h>\n#include <unistd.h>\n"
            "extern \"C\" void mha(float* q, float* k, float* v, float* out, int batch, int seq, "
            "int heads, int dim, int causal) {" +
                body + "}\n");
  return folder / name;
}

void ExpectUnableToTest(const std::vector<std::string>& arguments, const std::string& cause) {
  const JsonRun run = RunForJson(arguments);
  EXPECT_EQ(run.status, 2) << run.text;
  EXPECT_THAT(run.text, HasSubstr(cause));
}

HEDDLE_TEST_ON_EACH_DEVICE(CheckOnDevice);

TEST_P(CheckOnDevice, OwnKernelsPassOnAMesh) {
  const std::string device(Name(GetParam()));
  for (const auto& [call, dtype, mesh] :
       {std::tuple{"f(q, k, v, out, batch, seq<=300, heads, dim, kv_seq<=300, kv_heads, causal)",
                   "bf16", "2x2"},
        {"f(q, k, v, out, batch, seq<=140, heads, dim, causal)", "f16", "3"},
        {"f(x, w_gate, w_up, w_down, out, tokens, hidden, inter)", "bf16", "2x4"},
        {"f(x, w_gate, w_up, out, tokens, hidden, inter)", "f32", "2x2x2"}}) {
    const JsonRun run =
        RunForJson({"check", "--call", call, "--dtype", dtype, "--mesh", mesh, "--device", device});
    ASSERT_EQ(run.status, 0) << run.text;
    EXPECT_EQ(run.json["device"], device);
    EXPECT_GT(run.json["trials"], 10);
  }
}

TEST_P(CheckOnDevice, AUsersKernelPassesAndItsDroppedTileIsLocated) {
  const Path kernel = on_gpu() ? "examples/kernels/attention.cu" : "examples/kernels/attention.cc";
  const JsonRun correct = RunForJson({"check", kernel, "--op", "mha", "--mesh", "2x4"});
  EXPECT_EQ(correct.status, 0) << correct.text;

  const ScratchFolder folder;
  const Path faulty = Mutate(kernel,
                             {on_gpu() ? std::pair{"(seq + kQueries - 1)", "seq"}
                                       : std::pair{"(seq + kQueryTile - 1)", "seq"}},
                             folder);
  JsonRun run = RunForJson({"check", faulty, "--op", "mha", "--mesh", "2x4", "--shape",
                            "batch=3,seq=150,heads=5,dim=8"});
  ASSERT_EQ(run.status, 1) << run.text;
  EXPECT_EQ(run.json["verdict"], "fail");
  // Five heads leave the last rank of each row without any.
  EXPECT_EQ(run.json["findings"][0]["bad"], (json{{"rank", {{0, 2}, {4, 6}}},
                                                  {"batch", Span(0, 2)},
                                                  {"token", Span(128, 149)},
                                                  {"head", Span(0, 4)},
                                                  {"dim", Span(0, 7)}}));
}

TEST_P(CheckOnDevice, LabelledKernelsGetTheirVerdictsAndTokens) {
  const Path folder = "tests/kernels";
  for (const json& c : ReadJsonLines(folder / "cases.jsonl")) {
    if (c["device"] != Name(GetParam())) continue;
    const std::vector<std::string> check{"check", folder / c["file"].get<std::string>(), "--op",
                                         c["op"]};
    const JsonRun run = RunForJson(check);
    ASSERT_EQ(run.status, c["correct"] ? 0 : 1) << run.text;
    if (!c["correct"]) {
      const auto named = [&](const json& fault) {
        return fault["kind"] == run.json["findings"][0]["cause"];
      };
      EXPECT_TRUE(std::any_of(c["faults"].begin(), c["faults"].end(), named)) << run.text;
    }
    if (c["correct"] || c["op"] != "mha" || c["faults"][0]["kind"] != "floor_division") continue;
    // The label says "the last seq % N tokens".
    const std::string label = c["bad_region"];
    const int tile = std::stoi(label.substr(label.find('%') + 1));
    const int seq = run.json["findings"][0]["shape"]["seq"];
    EXPECT_EQ(run.json["findings"][0]["bad"]["token"], Span(seq / tile * tile, seq - 1))
        << run.text;
  }
}

TEST_P(CheckOnDevice, RunningOutOfMemoryNamesTheRank) {
  ExpectUnableToTest({"check", "--op", "mha", "--mesh", "2x4", "--memory", "64K", "--device",
                      std::string(Name(GetParam()))},
                     "rank 0 on " + device().name() + " is out of memory");
}

TEST(CheckCommand, TheReadmeExamplePrintsWhereItIsWrong) {
  const JsonRun run =
      RunForJson({"check", "examples/kernels/attention_faulty.cc", "--op", "mha", "--mesh", "2x4"});
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.text,
              AllOf(HasSubstr("tokens 64..99 of every batch and head"), HasSubstr("0..7 (all)"),
                    HasSubstr("64..99  ????"), HasSubstr("0..63   ....")));
}

TEST(CheckCommand, AFaultIsPinnedOnItsRankBehindAnAllReduce) {
  const ScratchFolder folder;
  const Path kernel = Mutate("examples/kernels/gated_mlp.cc",
                             {{"i < inter; ++i) sum", "i < inter / 4 * 4; ++i) sum"}}, folder);
  // The ranks get 8, 8, 8 and 7 of the inner dimension.
  JsonRun run = RunForJson({"check", kernel, "--op", "gatemlp", "--mesh", "2x4", "--shape",
                            "tokens=6,hidden=10,inter=31"});
  EXPECT_EQ(run.json["findings"][0]["bad"],
            (json{{"rank", {{3, 3}, {7, 7}}}, {"token", Span(0, 5)}, {"dim", Span(0, 9)}}))
      << run.text;
}

TEST(CheckCommand, TakesCSourcesAndSharedLibraries) {
  const ScratchFolder folder;
  WriteFile(folder / "it's one.c",
            "void one(float* q, float* k, float* v, float* out, int dim) { memcpy(out, v, dim * "
            "sizeof(float)); }");
  EXPECT_EQ(RunForJson({"check", folder / "it's one.c", "--call", "one(q, k, v, out, dim)",
                        "--shape", "seq=1"})
                .status,
            0);
  ASSERT_TRUE(RunCommand({.argv = {"c++", "-O2", "-shared", "-fPIC",
                                   "examples/kernels/gated_mlp.cc", "-o", folder / "mlp.so"}},
                         Deadline::Never())
                  .status.ok());
  std::filesystem::copy("examples/kernels/gated_mlp.cc", folder / "MLP.CPP");
  EXPECT_EQ(RunForJson({"check", folder / "MLP.CPP"}).status, 0);
  EXPECT_EQ(RunForJson({"check", "mlp.so", "--op", "gatemlp"}, folder.path()).status, 0);
  EXPECT_EQ(
      RunForJson({"check", "mlp.so", "--op", "gatemlp", "--activation", "gelu"}, folder.path())
          .status,
      1);
}

TEST_P(CheckOnDevice, APlainCppFunctionIsCheckedAndRepaired) {
  const ScratchFolder folder;
  const std::string loop = R"(
  for (int i = 0; i < M * N; ++i) {
    C[i] = 0;
    for (int k = 0; k < K - 1; ++k) C[i] += A[i / N * K + k] * B[k * N + i % N];
  }
}
)";
  const std::string head = "(int M, int N, int K, const float* A, const float* B, float* C";
  const Path kernel = folder / (on_gpu() ? "gemm.cu" : "gemm.cpp");
  WriteFile(
      kernel,
      on_gpu()
          ? "__global__ void loop" + head + ") {" + loop + "void gemm" + head +
                ", cudaStream_t stream) { loop<<<1, 1, 0, stream>>>(M, N, K, A, B, C); }\n"
          : "int max(int a, int b) { return a > b ? a : b; }\nvoid gemm" + head + ") {" + loop);
  const JsonRun run = RunForJson({"fix", kernel, "--shape", "m<=9,n<=9,k<=40", "--no-sanitizer"});
  EXPECT_EQ(run.status, 0) << run.text;
  EXPECT_THAT(run.text,
              AllOf(HasSubstr("gemm(m, n, k, a, b, out"), HasSubstr("\n+    for (int k = 0; k <")));
}

TEST(CheckCommand, TheCacheNoticesAChangedHeader) {
  const ScratchFolder folder;
  const Path kernel = Mutate("examples/kernels/gated_mlp.cc",
                             {{"#include <vector>", "#include <vector>\n#include \"my sign.h\""},
                              {"= sum;", "= SIGN sum;"}},
                             folder);
  const auto check = [&](const char* sign) {
    WriteFile(folder / "my sign.h", std::string("#define SIGN ") + sign);
    return RunForJson(
        {"check", kernel, "--op", "gatemlp", "--shape", "tokens=2,hidden=3,inter=4", "--verbose"});
  };
  EXPECT_THAT(check("+").text, AllOf(HasSubstr(" -c "), HasSubstr("PASS")));
  EXPECT_THAT(check("+").text, ::testing::Not(HasSubstr(" -c ")));
  EXPECT_EQ(check("-").status, 1);
}

TEST(CheckCommand, CrashesAndHangsAreFindings) {
  const ScratchFolder folder;
  for (const auto& [body, cause, words] :
       {std::tuple{"*(volatile int*)0 = 1;", "crash", "SIGSEGV"},
        {"fputs(\"last words\", stderr); abort();", "crash", "last words"},
        {"exit(0);", "crash", "exited with status 0"},
        {"for (;;) pause();", "hang", "0.3 s"}}) {
    JsonRun run = RunForJson({"check", WriteKernel(folder, body), "--op", "mha", "--mesh", "2",
                              "--timeout", cause == std::string("hang") ? "0.3" : "60"});
    EXPECT_EQ(run.status, 1) << run.text;
    EXPECT_EQ(run.json["findings"][0]["cause"], cause);
    EXPECT_THAT(run.text, HasSubstr(words));
  }
}

TEST(CheckCommand, AKernelThatWaitsForACoreHasNotHung) {
  const ScratchFolder folder;
  // With a fifth of a core, its first call takes longer than an idle machine's deadline of 4 s.
  WriteFile(folder / "slow.c", R"(
    #include <time.h>
    void softmax(const float* x, float* out, int rows, int cols) {
      while (clock() < CLOCKS_PER_SEC) {}
      out[0] = 1;
    })");
  const std::vector<std::string> words{"check",   folder / "slow.c", "--op",
                                       "softmax", "--shape",         "rows=1,cols=1"};
  std::jthread([&] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    std::array<std::jthread, 4> rivals;
    for (std::jthread& rival : rivals) {
      rival = std::jthread([](const std::stop_token& stop) {
        while (!stop.stop_requested()) continue;
      });
    }
    const JsonRun run = RunForJson(words);
    EXPECT_EQ(run.status, 0) << run.text;
  }).join();
}

TEST(CheckCommand, AKernelsChatterStaysOutOfTheJson) {
  const ScratchFolder folder;
  const CommandResult result = RunHeddle({"check", WriteKernel(folder, "puts(\"chatter\");"),
                                          "--op", "mha", "--json", "-", "--quiet"});
  EXPECT_EQ(json::parse(result.output)["verdict"], "fail");
}

TEST(CheckCommand, AnInterruptEndsTheKernelsChildrenToo) {
  const ScratchFolder folder;
  const Path kernel = WriteKernel(
      folder,
      R"(if (!fork()) { FILE* f = fopen("tmp", "w"); fprintf(f, "%d", getpid()); fclose(f); rename("tmp", "pid"); } for (;;) pause();)");
  Process heddle({.argv = {HeddleProgram(), "check", kernel, "--op", "mha", "--timeout", "600"},
                  .folder = folder.path()});
  while (!std::filesystem::exists(folder / "pid"))
    ASSERT_EQ(heddle.Await(Deadline::After(0.02)), Process::Wake::kDeadline);
  kill(heddle.pid(), SIGINT);
  EXPECT_EQ(heddle.Finish(Deadline::After(30)).signal, SIGINT);
  EXPECT_TRUE(Ends(std::stoi(ReadFile(folder / "pid"))));
}

TEST(CheckCommand, BadInputNamesItsCause) {
  const ScratchFolder folder;
  const Path good = "examples/kernels/attention.cc";
  ExpectUnableToTest({"check", "--op", "mha", "--mesh", "2x0"}, "axis 1 has size 0");
  ExpectUnableToTest({"check", "--op", "conv"}, "mha, gatemlp");
  ExpectUnableToTest({"check", "--op", "mha", "--shape", "seq=99999999999999999999"}, "overflows");
  ExpectUnableToTest({"check", "--op", "mha", "--shape", "batch=2000000000,seq=2000000000"},
                     "overflows");
  ExpectUnableToTest({"check", "--op", "mha", "--shape", "batch=1000000,seq=100000"},
                     "exceeds memory");
  ExpectUnableToTest({"check", "--op", "mha", "--shape", "sq=3"}, "no 'sq'");
  ExpectUnableToTest({"check", folder / "missing.cc", "--op", "mha"}, "No such file");
  ExpectUnableToTest({"check", WriteKernel(folder, "nonsense;"), "--op", "mha"}, "nonsense");
  ExpectUnableToTest({"check", good, "--op", "gatemlp"}, "lacks the symbol 'gatemlp'");
  WriteFile(folder / "odd.cc", "void f(float* p, int z) {}");
  ExpectUnableToTest({"check", folder / "odd.cc", "--op", "softmax"},
                     "f(p, z) stand for. Say it with --call 'f(x, out, rows, cols)'");
  ExpectUnableToTest({"check", WriteKernel(folder, "", "text.so"), "--op", "mha"},
                     "text.so is not a whole 64-bit ELF");
  ExpectUnableToTest({"check", "examples/kernels/attention.cu", "--op", "mha", "--device", "cpu"},
                     "CUDA kernel");
  const Path kernel = WriteKernel(folder, "");
  EXPECT_THAT(RunHeddle({"check", kernel, "--op", "mha", "--json", kernel}).output,
              HasSubstr("it is the input"));
  if (CudaDeviceCount() == 0)
    ExpectUnableToTest({"check", "examples/kernels/attention.cu", "--op", "mha"},
                       "CUDA is not available");
}

}  // namespace
}  // namespace heddle::testing
