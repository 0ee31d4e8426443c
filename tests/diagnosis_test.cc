#include <fmt/format.h>

#include "heddle/core/files.h"
#include "heddle/core/text.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/matmul.h"
#include "heddle/tensor/files.h"
#include "heddle/testing/program.h"

namespace heddle::testing {
namespace {

using nlohmann::json;
using ::testing::HasSubstr;
using Words = std::vector<std::string>;

constexpr const char* kAttention = "examples/kernels/attention.cc";
constexpr const char* kGrouped = "examples/kernels/grouped_attention.cc";
constexpr const char* kMlp = "examples/kernels/gated_mlp.cc";

Words CausesOf(const JsonRun& run) {
  Words causes;
  for (const json& finding : run.json.value("findings", json::array()))
    causes.push_back(finding["cause"]);
  return causes;
}

struct Fault {
  const char* name;
  const char* source;
  Replacements edits;
  Words causes;
  bool repaired = false;  // Whether `fix` is tried too.
};

class Faults : public ::testing::TestWithParam<Fault> {};

TEST_P(Faults, AreNamedAndRepaired) {
  const ScratchFolder folder;
  const Path kernel = Mutate(GetParam().source, GetParam().edits, folder);
  if (!GetParam().repaired) {
    const JsonRun run = RunForJson({"check", kernel});
    EXPECT_EQ(CausesOf(run), GetParam().causes) << run.text;
    EXPECT_EQ(run.status, GetParam().causes.empty() ? 0 : 1);
    return;
  }
  JsonRun run = RunForJson({"fix", kernel.filename(), "-o", "repaired.cc"}, folder.path());
  EXPECT_EQ(CausesOf(run), GetParam().causes) << run.text;
  ASSERT_EQ(run.json["fixed"], true) << run.text;
  WriteFile(folder / "patch", run.json["patch"].get<std::string>());
  ASSERT_TRUE(
      RunCommand({.argv = {"git", "apply", "patch"}, .folder = folder.path()}, Deadline::After(60))
          .status.ok())
      << run.text;
  EXPECT_EQ(ReadFile(kernel), ReadFile(folder / "repaired.cc"));
  EXPECT_EQ(RunForJson({"check", kernel, "--seed", "99"}).status, 0);
}

const Fault kFaults[] = {
    {"None", kGrouped, {}, {}},
    {"MaskedFirstBlockLeavesZero",
     kGrouped,
     {{"peak = top;", "peak = base;"}},
     {"finite_sentinel"}},
    {"MaskIgnoresLengths",
     kGrouped,
     {{"token + 1 + kv_seq - seq", "token + 1"}},
     {"causal_misaligned"}},
    {"KvHeadZero", kGrouped, {{"row % heads / (heads / kv_heads)", "0"}}, {"wrong_offset"}},
    {"KvHeadsInterleaved",
     kGrouped,
     {{"row % heads / (heads / kv_heads)", "row % heads % kv_heads"}},
     {"wrong_offset"}},
    {"StaleTile",
     kGrouped,
     {{"float logit[kTile];", "static float logit[kTile];"},
      {"j < width; ++j) {\n        const float weight",
       "j < (causal ? width : kTile); ++j) {\n        const float weight"}},
     {"tail_unmasked"}},
    {"DimBuiltIn",
     kAttention,
     {{"const long pitch", "dim = 64;\n  const long pitch"}},
     {"size_built_in"}},
    {"DroppedKeyTile",
     kAttention,
     {{"start < visible;", "start < (visible < 16 ? visible : visible / 16 * 16);"}},
     {"floor_division"}},
    {"OddTile",
     kAttention,
     {{"kQueryTile = 64", "kQueryTile = 48"}, {"(seq + kQueryTile - 1)", "seq"}},
     {"floor_division"},
     true},
    {"TwoFaults",
     kAttention,
     {{"(seq + kQueryTile - 1)", "seq"}, {"i + 1 : seq", "i : seq"}},
     {"floor_division", "causal_off_by_one"},
     true},
    {"NoRescale", kAttention, {{"    total *= fade;\n", ""}}, {"missing_rescale"}, true},
    {"NoMaximum", kAttention, {{"std::max(next_peak, logit[j])", "0"}}, {"no_max_subtraction"}},
    {"OddScale", kAttention, {{"dot * scale", "dot * scale * 1.4427F"}}, {"wrong_scale"}},
    {"TransposedWeight",
     kMlp,
     {{"w_up[h * inter + i]", "w_up[i * hidden + h]"}},
     {"wrong_stride"},
     true},
    {"OtherActivation",
     kMlp,
     {{"z / (1.0F + std::exp(-z))", "z * std::tanh(z)"}},
     {"wrong_activation"},
     true},
    {"SumNeverReset",
     kMlp,
     {{"float sum = 0.0F;", ""}, {"gated(inter);", "gated(inter);\n  float sum = 0;"}},
     {"accumulator_not_reset"},
     true},
    {"LastTermLost",
     kMlp,
     {{"i < inter; ++i) sum", "i < inter - 1; ++i) sum"}},
     {"partial_reduction"},
     true},
    {"NoKnownKind", kMlp, {{"= sum;", "= sum + std::sin(sum) * h;"}}, {"unknown"}},
};
INSTANTIATE_TEST_SUITE_P(, Faults, ::testing::ValuesIn(kFaults),
                         [](const auto& test) { return test.param.name; });

HEDDLE_TEST_ON_EACH_DEVICE(CheckOnDeviceCauses);

TEST_P(CheckOnDeviceCauses, TheOwnMatmulPassesOnAMesh) {
  const JsonRun run = RunForJson({"check", "--op", "matmul", "--dtype", "bf16", "--mesh", "2x2",
                                  "--device", std::string(Name(GetParam()))});
  EXPECT_EQ(run.status, 0) << run.text;
}

TEST_P(CheckOnDeviceCauses, ABareKernelIsLaunchedFromItsSizes) {
  if (!on_gpu()) GTEST_SKIP() << "only CUDA has bare kernels";
  const auto check = [](const char* grid) {
    return RunForJson({"check", "examples/kernels/attention.cu", "--call",
                       "Attend(q, k, v, out, seq, heads, dim<=128, causal)", "--shape", "batch=2",
                       "--layout", "batch,seq,heads,dim", "--grid", grid, "--block", "128",
                       "--no-sanitizer"});
  };
  EXPECT_EQ(check("cdiv(seq, 128), heads, batch").status, 0);
  EXPECT_EQ(CausesOf(check("seq / 128, heads, batch")), Words{"floor_division"});
}

TEST_P(CheckOnDeviceCauses, AWrappingOffsetShowsInTheHugeTrial) {
  if (!on_gpu() || device().info().memory_bytes < 60LL << 30) GTEST_SKIP() << "needs a large GPU";
  const ScratchFolder folder;
  const auto check = [&](const char* offset_type) {
    WriteFile(folder / "softmax.cu", ReplaceAll(R"(
      __global__ void Rows(const float* x, float* out, int rows, int cols) {
        const int row = blockIdx.x * 128 + threadIdx.x;
        if (row >= rows) return;
        const OFFSET first = OFFSET(1LL * row * cols);
        float peak = -INFINITY;
        double total = 0;
        for (int i = 0; i < cols; ++i) peak = fmaxf(peak, x[first + i]);
        for (int i = 0; i < cols; ++i) total += expf(x[first + i] - peak);
        for (int i = 0; i < cols; ++i) out[first + i] = expf(x[first + i] - peak) / total;
      }
      extern "C" void softmax(const float* x, float* out, int rows, int cols) {
        Rows<<<(rows + 127) / 128, 128>>>(x, out, rows, cols);
      })",
                                                "OFFSET", offset_type));
    return RunForJson({"check", folder / "softmax.cu", "--huge", "--no-sanitizer"});
  };
  const JsonRun wide = check("long");
  EXPECT_EQ(wide.status, 0) << wide.text;
  const JsonRun narrow = check("int");
  EXPECT_EQ(CausesOf(narrow), Words{"offset_overflow"}) << narrow.text;
}

JsonRun CheckText(const std::string& source, Words flags = {}) {
  const ScratchFolder folder;
  WriteFile(folder / "kernel.cc", source);
  flags.insert(flags.begin(), {"check", folder / "kernel.cc"});
  return RunForJson(flags);
}

TEST(Diagnosis, ALowPrecisionAccumulatorIsCaughtInBf16) {
  const std::string source = R"(
    static float Wide(uint16_t x) { return __builtin_bit_cast(float, uint32_t(x) << 16); }
    static uint16_t Narrow(float x) { return (__builtin_bit_cast(uint32_t, x) + 0x8000) >> 16; }
    extern "C" void matmul(const uint16_t* a, const uint16_t* b, uint16_t* c, int m, int n, int k) {
      for (int i = 0; i < m * n; ++i) {
        float sum = 0;
        for (int j = 0; j < k; ++j) sum = KEEP(sum + Wide(a[i / n * k + j]) * Wide(b[j * n + i % n]));
        c[i] = Narrow(sum);
      }
    })";
  EXPECT_EQ(CheckText(source, {"--dtype", "bf16", "--flag=-DKEEP(x)=x"}).status, 0);
  EXPECT_EQ(CausesOf(CheckText(source, {"--dtype", "bf16", "--flag=-DKEEP(x)=Wide(Narrow(x))"})),
            Words{"low_precision"});
}

TEST(Diagnosis, SoftmaxAndRmsNormHaveTheirOwnFaults) {
  EXPECT_EQ(CausesOf(CheckText(R"(extern "C" void f(const float* x, float* y, int rows, int cols) {
    for (int i = 0; i < rows; ++i, x += cols, y += cols) {
      float s = 0;
      for (int j = 0; j < cols; ++j) s += expf(x[j]);
      for (int j = 0; j < cols; ++j) y[j] = expf(x[j]) / s;
    }})")),
            Words{"no_max_subtraction"});
  EXPECT_EQ(
      CausesOf(CheckText(
          R"(extern "C" void f(const float* x, const float* gamma, float* y, int rows, int dim, double eps) {
    for (int i = 0; i < rows; ++i, x += dim, y += dim) {
      float s = 0;
      for (int j = 0; j < dim; ++j) s += x[j] * x[j];
      for (int j = 0; j < dim; ++j) y[j] = x[j] / sqrtf(s / dim + 10 * eps) * gamma[j];
    }})")),
      Words{"wrong_epsilon"});
}

TEST(Diagnosis, ATailThatANormsSumDropsIsNotTakenForPadding) {
  const std::string source = R"(
    extern "C" void f(const float* x, const float* w, float* y, int rows, int dim, float eps) {
      for (int i = 0; i < rows; ++i, x += dim, y += dim) {
        float s = 0;
        for (int j = 0; j < END; ++j) s += j < dim ? x[j] * x[j] : 1;
        for (int j = 0; j < dim; ++j) y[j] = x[j] / sqrtf(s / dim + eps) * w[j];
      }
    })";
  EXPECT_EQ(CausesOf(CheckText(source, {"--flag=-DEND=dim/8*8"})), Words{"floor_division"});
  EXPECT_EQ(CausesOf(CheckText(source, {"--flag=-DEND=(dim+7)/8*8"})), Words{"tail_unmasked"});
}

// A layer norm whose `statistics` set the row's mean `m` and variance `v`.
std::string LayerNorm(
    std::string_view statistics,
    std::string_view result = "(x[j] - m) / sqrtf(v + eps) * gamma[j] + beta[j]") {
  return fmt::format(R"(
    extern "C" void f(const float* x, const float* gamma, const float* beta, float* y, int M, int N, float eps) {{
      for (int i = 0; i < M; ++i, x += N, y += N) {{
        float m = 0, v = 0;
        {}
        for (int j = 0; j < N; ++j) y[j] = {};
      }}
    }})",
                     statistics, result);
}

std::string TwoPasses(std::string_view end = "N", std::string_view divisor = "N") {
  return fmt::format(R"(
    for (int j = 0; j < {0}; ++j) m += x[j] / N;
    for (int j = 0; j < {0}; ++j) v += (x[j] - m) * (x[j] - m) / ({1});)",
                     end, divisor);
}

constexpr const char* kOnePass =
    "for (int j = 0; j < N; ++j) m += x[j], v += x[j] * x[j]; m /= N; v = v / N - m * m;";
constexpr const char* kWelford = R"(
    for (int j = 0; j < N; ++j) {
      const float step = x[j] - m;
      m += step / (j + 1);
      v += step * (x[j] - m) / N;
    })";

TEST(Diagnosis, TheUsualWaysToComputeLayerNormPass) {
  for (const std::string& statistics : Words{TwoPasses(), kWelford}) {
    const JsonRun run = CheckText(LayerNorm(statistics));
    EXPECT_EQ(run.status, 0) << run.text;
  }
  JsonRun cancels = CheckText(LayerNorm(kOnePass));
  EXPECT_EQ(cancels.json["findings"][0]["inputs"], "shifted") << cancels.text;
}

TEST(Diagnosis, LayerNormHasItsOwnFaults) {
  const std::pair<std::string, const char*> faults[] = {
      {LayerNorm(TwoPasses("N", "N - 1")), "wrong_scale"},
      {LayerNorm(TwoPasses("N / 4 * 4")), "floor_division"},
      {LayerNorm(TwoPasses() + "v += 9 * eps;"), "wrong_epsilon"},
      {LayerNorm(TwoPasses(), "(x[j] - m) / (sqrtf(v) + eps) * gamma[j] + beta[j]"),
       "wrong_epsilon"},
      {LayerNorm(TwoPasses(), "x[j] / sqrtf(v + eps) * gamma[j] + beta[j]"), "unknown"},
      {LayerNorm(TwoPasses(), "(x[j] - m) / sqrtf(v + eps) * gamma[j]"), "unknown"}};
  for (const auto& [source, cause] : faults)
    EXPECT_EQ(CausesOf(CheckText(source)), Words{cause}) << source;
}

TEST(Diagnosis, GeneratedKernelsWithBuiltInSizesWorkUnchanged) {
  const std::string source =
      R"(extern "C" void gatemlp(int16_t* X, int16_t* A, int16_t* B, float* O) {
    for (int i = 0; i < 4 * 6; ++i) {
      int32_t g = 0, u = 0;
      for (int k = 0; k < 5; ++k) g += X[i / 6 * 5 + k] * A[k * 6 + i % 6], u += X[i / 6 * 5 + k] * B[k * 6 + i % 6];
      O[i] = g / (1 + expf(-g)) * u;
    }})";
  const JsonRun run = CheckText(source, {"--call", "gatemlp(x, w_gate, w_up, out:f32)", "--shape",
                                         "tokens=4,hidden=5,inter=6", "--dtype", "i16"});
  EXPECT_EQ(run.status, 0) << run.text;
  EXPECT_THAT(run.text, HasSubstr("tails were not tested"));
}

TEST(Diagnosis, SaysWhenOnlyARanksLocalShapeFails) {
  const ScratchFolder folder;
  JsonRun run = RunForJson(
      {"check", Mutate(kMlp, {{"i < inter; ++i) sum", "i < inter / 8 * 8; ++i) sum"}}, folder),
       "--mesh", "4", "--shape", "inter=48"});
  EXPECT_EQ(run.json["findings"][0]["only_when_sharded"], true) << run.text;
  EXPECT_EQ(CausesOf(run), Words{"floor_division"});
}

TEST(Diagnosis, ASavedFindingStandsAloneAndComesBack) {
  const ScratchFolder folder;
  const Path saved = folder / "saved";
  const char* faulty = "examples/kernels/attention_faulty.cc";
  JsonRun run = RunForJson({"check", faulty, "--save", saved});
  EXPECT_EQ(run.json["findings"][0]["smallest_shape"],
            (json{{"batch", 1}, {"seq", 1}, {"heads", 1}, {"dim", 1}, {"causal", 0}}));
  const CommandResult alone =
      RunCommand({.argv = {"sh", "-c", "c++ -std=c++20 reproduce.cc && ./a.out"}, .folder = saved},
                 Deadline::After(120));
  EXPECT_EQ(alone.status.code, 1);
  EXPECT_THAT(alone.output, HasSubstr("8640 of 24000 elements are wrong; 0 bytes"));
  EXPECT_EQ(RunForJson({"diff", saved / "actual.safetensors", saved / "expected.safetensors"})
                .json["findings"][0]["bad"],
            run.json["findings"][0]["bad"]);
  EXPECT_EQ(RunForJson({"check", faulty, "--inputs", saved / "inputs.safetensors"})
                .json["findings"][0]["bad"],
            run.json["findings"][0]["bad"]);
  EXPECT_EQ(RunForJson({"check", kAttention, "--inputs", saved / "inputs.safetensors"}).status, 0);
  EXPECT_THAT(RunForJson({"check", faulty, "--save", saved}).text,
              HasSubstr("new or empty folder"));
}

TEST(Diagnosis, JudgesAnOutputThatWasRecordedElsewhere) {
  const ScratchFolder folder;
  const Tensor a = RandomNormal(LogicalGpu::Host(), {20, 30}, DType::kBF16, 1);
  const Tensor b = RandomNormal(LogicalGpu::Host(), {30, 40}, DType::kBF16, 2);
  const auto check = [&](double factor, const Words& flags = {}) {
    WriteFile(folder / "run.safetensors",
              ToSafetensors({{"a", a}, {"b", b}, {"out", Matmul(a, b) * factor}}));
    Words words{"check", "--op", "matmul", "--inputs", folder / "run.safetensors"};
    words.insert(words.end(), flags.begin(), flags.end());
    return RunForJson(words);
  };
  EXPECT_EQ(check(1).status, 0);
  EXPECT_EQ(CausesOf(check(2)), Words{"wrong_scale"});
  EXPECT_EQ(check(2, {"--rtol", "1.1"}).status, 0);
}

TEST(FixCommand, LeavesTheSourceAloneUnlessAskedAndOwnsUpToFailure) {
  const ScratchFolder folder;
  const Path kernel = Mutate(kMlp, {{"= sum;", "+= sum;"}, {"\n", "\r\n"}}, folder);
  const std::string faulty = ReadFile(kernel);
  EXPECT_THAT(RunForJson({"fix", kernel, "-o", kernel}).text, HasSubstr("it is the input"));
  JsonRun hurried = RunForJson({"fix", kernel, "--in-place", "--budget", "1e-9"});
  EXPECT_EQ(hurried.status, 1);
  EXPECT_THAT(hurried.json["suspects"][0]["text"], HasSubstr("+= sum"));
  EXPECT_EQ(ReadFile(kernel), faulty);
  EXPECT_EQ(RunForJson({"fix", kernel, "--in-place"}).status, 0);
  EXPECT_EQ(ReadFile(kernel), ReplaceAll(ReadFile(kMlp), "\n", "\r\n"));
}

TEST(Diagnosis, AFailureThatDoesNotComeAgainIsAVariation) {
  // As under a rare race, all other runs are right. The second slip may land in any experiment.
  for (const char* slips : {"calls == 3", "calls == 3 || calls == 9"}) {
    const JsonRun run = CheckText(std::string(R"(
      extern "C" void f(const float* x, float* y, int rows, int cols) {
        static int calls;
        ++calls;
        for (int r = 0; r < rows; ++r, x += cols, y += cols) {
          double most = *std::max_element(x, x + cols), sum = 0;
          for (int c = 0; c < cols; ++c) sum += exp(x[c] - most);
          for (int c = 0; c < cols; ++c) y[c] = exp(x[c] - most) / sum + ()") +
                                  slips + "); } }");
    EXPECT_EQ(CausesOf(run), Words{"state_between_calls"}) << run.text;
  }
}

TEST(Diagnosis, AFailureWithGuardPagesIsNotTakenForACachedResult) {
  // Such a trial has the inputs of one that has passed, so equal results prove no cache.
  const std::string source = R"(
    extern "C" void f(const float* x, float* y, int rows, int cols) {
      static int guarded_calls;
      const bool is_guarded = (uintptr_t)(x + rows * cols) % 4096 == 0;
      const bool slips = is_guarded && ++guarded_calls <= SLIPS;
      for (int r = 0; r < rows; ++r, x += cols, y += cols) {
        double most = *std::max_element(x, x + cols), sum = 0;
        for (int c = 0; c < cols; ++c) sum += exp(x[c] - most);
        for (int c = 0; c < cols; ++c) y[c] = exp(x[c] - most) / sum + slips;
      } })";
  const JsonRun once = CheckText(source, {"--shape", "rows=4,cols=20", "--flag=-DSLIPS=1"});
  EXPECT_THAT(once.text, HasSubstr("The same inputs give different results"));
  const JsonRun always = CheckText(source, {"--shape", "rows=4,cols=20", "--flag=-DSLIPS=1e9"});
  EXPECT_EQ(CausesOf(always), Words{"unknown"}) << always.text;
}

}  // namespace
}  // namespace heddle::testing
