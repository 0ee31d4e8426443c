#include "heddle/fix/candidates.h"

#include <algorithm>
#include <set>

#include "heddle/core/text.h"
#include "heddle/fix/explanation.h"
#include "heddle/fix/places.h"
#include "heddle/ops/registry.h"
#include "heddle/testing/testing.h"

namespace heddle::fix {
namespace {

using ::testing::Contains;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr const char* kSource =
    R"(__global__ void softmax(const float* x, float* out, int rows, int cols) {
  __shared__ float tile[32];
  const int tiles = cols / 32;
  float peak = -10000.0f;
  for (int t = 0; t < tiles; ++t) {
    tile[threadIdx.x] = x[t * 32 + threadIdx.x];
    if (threadIdx.x == 0) {
      peak = fmaxf(peak, tile[1]);
    }
  }
  out[rows] += peak;
}
)";

Clues CluesFor(Cause cause, const std::vector<std::string>& suspects) {
  check::Verdict verdict;
  verdict.Add({.cause = cause, .output = "out"},
              {.symptom = check::Symptom::kWrong, .suspects = suspects});
  return {verdict, ops::MakeSignature({.operation = &ops::FindOperation("softmax")})};
}

// The edited texts, in order.
std::vector<std::string> EditsOf(const std::string& text, Cause cause = Cause::kUnknown,
                                 const std::vector<std::string>& suspects = {}) {
  const Source source(text, syntax::Language::kCpp, {"softmax"}, {});
  std::vector<std::string> texts;
  for (const Candidate& candidate : RankCandidates(source, CluesFor(cause, suspects)))
    texts.push_back(Apply(source.tree().text(), candidate.edits).bytes());
  return texts;
}

std::string Kernel(const std::string& body, const std::string& before = "") {
  return before + "void softmax(const float* x, float* out, int rows, int cols) {\n" + body +
         "\n}\n";
}

TEST(Candidates, TheCauseDecidesWhichEditComesFirst) {
  EXPECT_THAT(EditsOf(kSource, Cause::kFloorDivision)[0], HasSubstr("(cols + 31) / 32"));
  EXPECT_THAT(EditsOf(kSource, Cause::kFiniteSentinel)[0], HasSubstr("peak = -INFINITY;"));
  EXPECT_THAT(EditsOf(kSource, Cause::kOutputNotInitialised)[0], HasSubstr("out[rows] = peak;"));
}

TEST(Candidates, AnEditThatDependsOnTheSuspectSizeComesBeforeItsLikeElsewhere) {
  const std::string text = R"(void run(int, int);
    void tile(int a, int b) { int p = a / 8; int q = b / 8; run(p, q); }
    void softmax(float* x, float* out, int height, int width) { tile(width, height); })";
  EXPECT_THAT(EditsOf(text, Cause::kFloorDivision, {"rows"})[0], HasSubstr("(b + 7) / 8"));
  EXPECT_THAT(EditsOf(text, Cause::kFloorDivision, {"cols"})[0], HasSubstr("(a + 7) / 8"));
}

TEST(Candidates, ALoopTestsItsOwnCounterWhereverThatIsDeclared) {
  for (const char* head : {"int r = 0; for (int c", "int r = 0, c; for (c"}) {
    const std::string loop = std::string(head) + " = 0; r < cols; ++c) out[c] = x[r * cols + c];";
    EXPECT_THAT(EditsOf(Kernel(loop))[0], HasSubstr("c < cols; ++c")) << head;
  }
}

TEST(Candidates, AGuardJoinsTheConditionThatIsThere) {
  const std::vector<std::string> edits = EditsOf("__global__ " + Kernel(R"(
    int row = blockIdx.y * 8 + threadIdx.y, col = blockIdx.x * 8 + threadIdx.x;
    if (col < cols) out[row * cols + col] = 0;)"));
  EXPECT_THAT(edits, Contains(HasSubstr("if (col < cols && row < rows) out")));
  EXPECT_THAT(edits, Each(Not(HasSubstr("if (col < cols) if"))));
}

TEST(Candidates, IncludeWhatACudaKernelHasLostEveryTraceOf) {
  const auto edits_of = [](const std::string& body) {
    return EditsOf(
        Kernel(body, "struct __align__(8) Peak { float top; float sum; };\n__global__ "));
  };
  EXPECT_THAT(edits_of("int i = threadIdx.x; out[i] = x[i];"),
              Contains(HasSubstr("i = blockIdx.x * blockDim.x + threadIdx.x;")));
  EXPECT_THAT(edits_of("int i = blockIdx.x * blockDim.x; out[i] = x[i];"),
              Contains(HasSubstr("i = blockIdx.x * blockDim.x + threadIdx.x;")));
  EXPECT_THAT(
      edits_of("int warp = threadIdx.x / 32, lane = threadIdx.x % 32; out[warp + lane] = 0;"),
      Contains(HasSubstr("out[warp * 32 + lane]")));
  EXPECT_THAT(edits_of("int i = threadIdx.x;\nout[i] = x[i / cols];"),
              Contains(HasSubstr("if (i >= rows * cols) return;")));
  EXPECT_THAT(
      edits_of("float tile[4][4]; int i = threadIdx.x, j = threadIdx.y; tile[i][j] = x[i];"),
      Contains(HasSubstr("tile[j][i] = x[i];")));
  EXPECT_THAT(
      edits_of("float t[4][4]; int i = threadIdx.x, j = threadIdx.y; t[i][j] = 1; out[i] = x[j];"),
      Contains(HasSubstr("out[i] = x[j] * t[j][i];")));
  EXPECT_THAT(edits_of("Peak peak = find(x); out[0] = expf(x[0]) / peak.sum;"),
              Contains(HasSubstr("expf(x[0] - peak.top)")));
  EXPECT_THAT(edits_of("dim3 grid(DIV(rows, N), DIV(cols, N)); run<<<grid, 1>>>(x);"),
              Contains(HasSubstr("grid(DIV(cols, N), DIV(rows, N))")));
  EXPECT_THAT(edits_of("const int b = blockIdx.x, TILE = 8;\nout += b;\nout[0] = x[rows * TILE];"),
              Contains(HasSubstr("x += b * TILE * cols;")));
  EXPECT_THAT(edits_of("int i = threadIdx.x, j = threadIdx.y;\nif (j < cols) out[i] = x[j];"),
              Contains(HasSubstr("if (j < cols && (!rows || j <= i))")));
}

TEST(Candidates, HolesInTheOutputPointToTheIndicesOfItsStores) {
  const std::string text = "__global__ " + Kernel(R"(
    const int lane = threadIdx.x, from = lane + rows / 2;
    const int read = from * 2 + 1;
    const float value = x[read];
    const int written = lane * 2 + 1;
    out[written] = value;)");
  const Source source(text, syntax::Language::kCpp, {"softmax"}, {});
  const auto lead_of_store = [&](check::Symptom symptom) {
    Clues clues = CluesFor(Cause::kUnknown, {});
    clues.symptoms = {symptom};
    const Places places(source, clues);
    const auto cost = [&](const char* part) {
      return places.CostOf(
          syntax::StatementOf(source.tree().At({text.find(part), text.find(part) + 1})));
    };
    return cost("read =") - cost("written =");
  };
  EXPECT_EQ(lead_of_store(check::Symptom::kWrong), 0);
  EXPECT_GT(lead_of_store(check::Symptom::kUnwritten), 0);
}

TEST(Candidates, ArithmeticComesLateForAKernelThatCrashes) {
  const std::string text = Kernel("for (int i = 0; i < rows; ++i) out[i * cols] = x[i] + x[0];");
  const Source source(text, syntax::Language::kCpp, {"softmax"}, {});
  const auto rank = [&](check::Symptom symptom) {
    Clues clues = CluesFor(Cause::kUnknown, {});
    clues.symptoms = {symptom};
    const std::vector<Candidate> all = RankCandidates(source, clues);
    return std::ranges::find_if(all,
                                [&](const Candidate& one) {
                                  return heddle::Contains(
                                      Apply(source.tree().text(), one.edits).bytes(),
                                      "x[i] - x[0]");
                                }) -
           all.begin();
  };
  EXPECT_GT(rank(check::Symptom::kAborted), rank(check::Symptom::kWrong));
}

TEST(Candidates, AnArgumentIsFirstTriedWithItsParametersName) {
  const auto rank = [](const std::string& parameter) {
    const std::string helper =
        "void copy(int* to, int* " + parameter + ") { *to = *" + parameter + "; }\n";
    const std::vector<std::string> edits =
        EditsOf(Kernel("copy((int*)out, (int*)out); out[rows] = x[cols];", helper));
    return std::ranges::find_if(edits,
                                [](const std::string& text) {
                                  return heddle::Contains(text, "copy((int*)out, (int*)x);");
                                }) -
           edits.begin();
  };
  EXPECT_LT(rank("x"), rank("from"));
}

TEST(Candidates, OfOneKindDoNotCrowdOutAllOthers) {
  std::string body = "const int i = blockIdx.x, j = threadIdx.x, k = threadIdx.y;\n";
  for (int copy = 0; copy < 12; ++copy) body += "out[i * cols + j] += x[k * rows + j];\n";
  const Source source("__global__ " + Kernel(body), syntax::Language::kCpp, {"softmax"}, {});
  const std::vector<Candidate> all = RankCandidates(source, CluesFor(Cause::kOutOfBoundsWrite, {}));
  EXPECT_GT(std::ranges::count(all, Kind::kGuard, &Candidate::kind), 64);
  EXPECT_LT(std::ranges::count(std::span(all).first(64), Kind::kGuard, &Candidate::kind), 32);
}

TEST(Candidates, DoNotDependOnTheNamesInTheSource) {
  const auto renamed = [](std::string text) {
    for (const auto& [from, to] :
         {std::pair{"peak", "scale"}, {"tiles", "TILE"}, {"rows", "max_exp"}})
      text = ReplaceAll(text, from, to);
    return text;
  };
  std::multiset<std::string> expected;
  for (const std::string& text : EditsOf(kSource)) expected.insert(renamed(text));
  const std::vector<std::string> edits = EditsOf(renamed(kSource));
  EXPECT_EQ(std::multiset(edits.begin(), edits.end()), expected);
}

TEST(Candidates, AllDifferAndParseAndCanBeExplained) {
  const Source source(kSource, syntax::Language::kCpp, {"softmax"}, {});
  std::set<std::string> texts{kSource};
  for (const Candidate& candidate : RankCandidates(source, CluesFor(Cause::kUnknown, {}))) {
    const std::string text = Apply(source.tree().text(), candidate.edits).bytes();
    EXPECT_TRUE(texts.insert(text).second) << text;
    EXPECT_EQ(syntax::Tree(text, syntax::Language::kCpp).errors(), 0) << text;
    EXPECT_THAT(Explain(source, candidate), HasSubstr("`"));
  }
  EXPECT_GT(texts.size(), 100);
}

TEST(Candidates, ABarrierGoesOnlyWhereEveryThreadGets) {
  const std::vector<std::string> edits = EditsOf(kSource, Cause::kMissingBarrier);
  EXPECT_THAT(edits[0], HasSubstr("__syncthreads();"));
  EXPECT_THAT(edits, Each(Not(HasSubstr("tile[1]);\n      __syncthreads"))));
}

TEST(Candidates, RoundUpWithTheFilesOwnHelper) {
  const std::string body = "for (int t = 0; t < cols / 8; ++t) out[t] = x[t] * rows;";
  for (const char* helper : {"#define UP(a, b) (((a) + (b)-1) / (b))\n",
                             "int UP(int n, int d) { return (n - 1) / d + 1; }\n"})
    EXPECT_THAT(EditsOf(Kernel(body, helper), Cause::kFloorDivision)[0],
                HasSubstr("t < UP(cols, 8);"));
}

TEST(Candidates, NeverRepeatOrCancelWhatIsThere) {
  const std::vector<std::string> edits =
      EditsOf(Kernel("for (int m = 0; m <= rows; ++m) if (m < cols) out[m] = x[m] / (1.0f + "
                     "expf(-x[m])) * (cols - 1);"));
  for (const char* silly : {"m <= rows && m < rows", "m < cols && m < cols", "/ 1.0f / (",
                            "- 1 + 1", "cols - cols", "cols - 0"})
    EXPECT_THAT(edits, Each(Not(HasSubstr(silly)))) << silly;
}

TEST(Candidates, AValueThatNothingReadsIsTriedEarly) {
  const std::vector<std::string> edits = EditsOf(Kernel(R"(
    const float a = x[0], b = x[1], c = x[2], d = x[3];
    for (int i = 0; i < rows * cols; ++i) out[i] = (x[i] - a) * b + d * d + a;)"));
  const auto first = [&](const char* part) {
    return std::ranges::find_if(
        edits, [&](const std::string& text) { return heddle::Contains(text, part); });
  };
  EXPECT_LT(first("+ d * d + c;"), first("+ d * d + b;"));
}

TEST(Candidates, AnIndexThatIsOnlyCountedIsTriedEarly) {
  const auto rank = [](const std::string& other_use) {
    const std::vector<std::string> edits =
        EditsOf(Kernel("for (int r = 0; r < rows; ++r) for (int c = 0; c < cols; ++c) out[c] = x[" +
                       other_use + "];"));
    const auto is_repair = [](const std::string& text) {
      return heddle::Contains(text, "out[r * cols + c]");
    };
    return std::ranges::find_if(edits, is_repair) - edits.begin();
  };
  EXPECT_LT(rank("c"), rank("r"));
}

TEST(Candidates, NeverScaleATileByASize) {
  Trace trace;
  for (const char* name : {"tile", "n"}) trace.values[{"softmax", name}] = {{3, Sort::kInteger}};
  const Source source(
      "def softmax(x):\n    tile = 32\n    n = len(x)\n    kernel[(n,)](x, n, TILE=tile)\n",
      syntax::Language::kPython, {"softmax"}, trace);
  std::vector<std::string> edits;
  for (const Candidate& candidate : RankCandidates(source, CluesFor(Cause::kUnknown, {})))
    edits.push_back(Apply(source.tree().text(), candidate.edits).bytes());
  EXPECT_THAT(edits, Contains(HasSubstr("(x, n * tile, ")));
  EXPECT_THAT(edits, Each(Not(HasSubstr("TILE=tile * n"))));
}

TEST(Candidates, NeverGiveATileAValueThatIsOne) {
  Trace trace;
  trace.values[{"softmax", "tile"}] = {{1, Sort::kInteger}};
  trace.values[{"softmax", "x"}] = {{.sort = Sort::kReal, .shape = {4, 8}, .strides = {8, 1}}};
  const Source source(
      "def softmax(x):\n    tile = 32\n    kernel[(1,)](x, x.stride(0), x.stride(1), TILE=tile)\n",
      syntax::Language::kPython, {"softmax"}, trace);
  std::vector<std::string> edits;
  for (const Candidate& candidate : RankCandidates(source, CluesFor(Cause::kUnknown, {})))
    edits.push_back(Apply(source.tree().text(), candidate.edits).bytes());
  EXPECT_THAT(edits, Contains(HasSubstr("tile = x.stride(0)")));
  EXPECT_THAT(edits, Each(Not(HasSubstr("tile = x.stride(1)"))));
}

TEST(Candidates, ABlockGetsItsStartBeforeTheFirstOneTakesAllTheWork) {
  const std::vector<std::string> edits = EditsOf(Kernel(R"(
    const int blocks = (rows * cols + TILE - 1) / TILE;
    for (int block = 0; block < blocks; ++block) copy(x, out, block, rows * cols);)",
                                                        R"(
    constexpr int TILE = 8;
    void copy(const float* from, float* to, int start, int size) {
      const int count = std::min(TILE, size - start);
      for (int i = 0; i < count; ++i) to[start + i] = from[start + i];
    })"),
                                                 Cause::kOutputUnwritten);
  const auto first = [&](const char* part) {
    return std::ranges::find_if(
        edits, [&](const std::string& text) { return heddle::Contains(text, part); });
  };
  EXPECT_LT(first("out, block * TILE,"), first("std::min(size, size - start)"));
  EXPECT_LT(first("out, block * TILE,"), first("count = size - start;"));
}

TEST(Candidates, ReachIntoMacrosAndLeaveOtherFunctionsAlone) {
  const std::vector<std::string> edits =
      EditsOf(Kernel("out[TILES(cols, 8)] = x[rows];",
                     "#define TILES(n, d) ((n) / (d))\nint other(int n) { return n / 4; }\n"));
  EXPECT_THAT(edits, Contains(HasSubstr("#define TILES(n, d) (((n) + (d) - 1) / (d))")));
  EXPECT_THAT(edits, Each(HasSubstr("return n / 4;")));
}

TEST(Candidates, RestoreWhatHasBeenLeftOut) {
  const std::string loops =
      "for (int r = 0; r < rows; ++r) {\n float s = 0;\n for (int c = 0; c < cols; ++c) {\n";
  for (const auto& [faulty, repaired] :
       {std::pair{"s = x[r * cols + c];", "s = fmaxf(s, x[r * cols + c]);"},
        {"s += x[c];", "s += x[r * cols + c];"},
        {"s += x[c * cols];", "s += x[(r + c) * cols];"},
        {"s += x[r + c];", "s += x[r * cols + c];"},
        {"s += x[c * rows + r];", "s += x[r * cols + c];"},
        {"const float v = x[c];", "s += v * v;"},
        {"s += x[r] + x[c] * 1.0f - x[0];", "s += x[r] + x[c] * (1.0f - x[0]);"},
        {"s += x[r] * x[c] * x[0] + x[1];", "s += x[r] * (x[c] * x[0] + x[1]);"},
        {"s += s - 1.0f - x[0] * x[c];", "s += s - (1.0f - x[0]) * x[c];"},
        {"s += 2.0f * s;", "s += 2.0f * s * x[r * cols + c];"},
        {"if (s != -100) s += x[c];", "if (c != -100)"},
        {"s += x[c] / 1.0f;", "s += x[c] / (1.0f + expf(-x[c]));"},
        {"s += 1 / cols * x[c];", "s += 1.0f / cols * x[c];"},
        {"s += sqrtf(x[c]) + x[r];", "s += sqrtf(x[c] + x[r]);"}}) {
    EXPECT_THAT(EditsOf(Kernel(loops + faulty + "\n }\n out[r] = s;\n}")),
                Contains(HasSubstr(repaired)))
        << faulty;
  }
}

}  // namespace
}  // namespace heddle::fix
