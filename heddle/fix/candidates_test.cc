#include "heddle/fix/candidates.h"

#include <algorithm>
#include <set>

#include "heddle/core/text.h"
#include "heddle/ops/registry.h"
#include "heddle/testing/testing.h"

namespace heddle::fix {
namespace {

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

std::vector<Candidate> CandidatesFor(Cause cause, const std::vector<std::string>& suspects = {},
                                     const std::string& source = kSource) {
  check::Verdict verdict;
  verdict.Add({.cause = cause}, {.suspects = suspects});
  return RankCandidates(source, ops::MakeSignature({.operation = &ops::FindOperation("softmax")}),
                        verdict);
}

TEST(Candidates, TheCauseDecidesWhichEditComesFirst) {
  for (const auto& [cause, edit, line] :
       {std::tuple{Cause::kFloorDivision, "(cols + 32 - 1) / 32", 3},
        {Cause::kFiniteSentinel, "peak = -INFINITY;", 4},
        {Cause::kOutputNotInitialised, "out[rows] = peak;", 11}}) {
    const Candidate first = CandidatesFor(cause)[0];
    EXPECT_THAT(first.text, ::testing::HasSubstr(edit));
    EXPECT_EQ(first.line, line);
  }
}

TEST(Candidates, AnEditAtASuspectComesBeforeItsLikeElsewhere) {
  const std::string source =
      "void softmax(float* x, float* out, int height, int width) {\n"
      "  int down = height / 8;\n  int across = width / 8;\n}\n";
  EXPECT_EQ(CandidatesFor(Cause::kFloorDivision, {"rows"}, source)[0].line, 2);
  EXPECT_EQ(CandidatesFor(Cause::kFloorDivision, {"cols"}, source)[0].line, 3);
}

TEST(Candidates, AllDifferFromTheSourceAndFromOneAnother) {
  std::set<std::string> texts{kSource};
  for (const Candidate& candidate : CandidatesFor(Cause::kUnknown))
    EXPECT_TRUE(texts.insert(candidate.text).second) << candidate.text;
  EXPECT_GT(texts.size(), 50);
}

TEST(Candidates, ABarrierGoesOnlyWhereEveryThreadGets) {
  int barriers = 0;
  for (const Candidate& candidate : CandidatesFor(Cause::kMissingBarrier)) {
    if (!Contains(candidate.text, "__syncthreads")) continue;
    ++barriers;
    EXPECT_FALSE(Contains(candidate.text, "tile[1]);\n      __syncthreads")) << candidate.text;
  }
  EXPECT_GE(barriers, 3);
}

}  // namespace
}  // namespace heddle::fix
