#include <cmath>
#include <set>

#include "heddle/compare/axes.h"
#include "heddle/compare/describe.h"
#include "heddle/compare/error_budget.h"
#include "heddle/compare/locator.h"
#include "heddle/compare/patterns.h"
#include "heddle/compare/report_html.h"
#include "heddle/compare/report_json.h"
#include "heddle/compare/tolerance.h"
#include "heddle/core/text.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/matmul.h"
#include "heddle/testing/testing.h"

namespace heddle::compare {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

const std::vector<std::string> kAxes{"token", "dim"};

Tensor Draws(const Shape& shape, uint64_t seed = 1) {
  return RandomNormal(LogicalGpu::Host(), shape, DType::kF64, seed);
}

Tensor CopyOf(const Tensor& tensor) { return Clone(tensor, LogicalGpu::Host()); }

Comparison Against(const Tensor& actual, const Tensor& expected) {
  return {actual, expected, Full(LogicalGpu::Host(), expected.shape(), DType::kF64, 1e-6)};
}

Region WrongRegion(const Tensor& actual, const Tensor& expected) {
  Locator locator(kAxes, expected.shape(), 1, false);
  locator.Add(0, {0, 0}, Against(actual, expected));
  return locator.wrong();
}

TEST(Cause, EachHasANameOfItsOwnThatTheManualExplains) {
  const std::string manual =
      ReadFile("docs/check.md") + ReadFile("docs/diff.md") + ReadFile("docs/recordings.md");
  std::set<std::string_view> names;
  for (uint8_t number = 0; !Name(Cause{number}).empty(); ++number) {
    const std::string_view name = Name(Cause{number});
    EXPECT_TRUE(names.insert(name).second) << name;
    EXPECT_TRUE(Contains(manual, "`" + std::string(name) + "`")) << name;
  }
  EXPECT_TRUE(names.contains("floor_division"));
  EXPECT_TRUE(names.contains("inputs_differ"));
}

TEST(Locator, GivesAPiecesBadElementsInGlobalCoordinates) {
  const Tensor expected = Draws({4, 6});
  const Tensor actual = CopyOf(expected);
  Fill(actual.Slice({1, 2}, {2, 3}), 50);
  Fill(actual.Slice({2, 4}, {1, 1}), 90);
  Locator locator(kAxes, {8, 6}, 2, false);
  locator.Add(0, {0, 0}, Against(expected, expected));
  locator.Add(1, {4, 0}, Against(actual, expected));
  const Region bad = locator.wrong();
  EXPECT_EQ(bad.count, 6);
  EXPECT_EQ(bad.compared, 48);
  EXPECT_THAT(bad.Along("rank"), ElementsAre(Range{1, 1}));
  EXPECT_THAT(bad.Along("token"), ElementsAre(Range{5, 6}));
  EXPECT_THAT(bad.Along("dim"), ElementsAre(Range{2, 4}));
  EXPECT_EQ(bad.worst->index, (Shape{6, 4}));
}

TEST(Locator, KeepsUnwrittenElementsApartFromOtherNan) {
  const Tensor expected = Draws({2, 3});
  const Tensor actual = Cast(expected, DType::kF32);
  actual.data<float>()[0] = NAN;
  std::fill_n(actual.data<uint16_t>() + 10, 2, UnwrittenWord(DType::kF32));
  Locator locator(kAxes, {2, 3}, 1, true);
  locator.Add(0, {0, 0}, Against(actual, expected));
  EXPECT_EQ(DescribeWrong(locator.wrong()), "token 0 and dim 0 is wrong");
  EXPECT_EQ(DescribeUnwritten(locator.unwritten()), "token 1 and dim 2 was never written");
}

TEST(Locator, EqualInfinitiesAreRightButShowNothing) {
  const auto values = [](const std::vector<double>& list) {
    return FromValues(LogicalGpu::Host(), {1, 4}, DType::kF64, list);
  };
  Locator locator(kAxes, {1, 4}, 1, false);
  locator.Add(0, {0, 0},
              Against(values({INFINITY, NAN, -INFINITY, 1}), values({INFINITY, NAN, INFINITY, 1})));
  EXPECT_EQ(locator.not_finite(), 2);
  EXPECT_THAT(locator.wrong().Along("dim"), ElementsAre(Range{2, 2}));
}

TEST(Describe, TheVerbAgreesWithTheRegion) {
  const Tensor expected = Draws({10, 4});
  const Tensor actual = CopyOf(expected);
  Fill(actual.Slice(0, 9, 1), 50);
  EXPECT_EQ(DescribeWrong(WrongRegion(actual, expected)), "token 9 is wrong");
  Fill(actual.Slice(0, 8, 1), 50);
  EXPECT_EQ(DescribeWrong(WrongRegion(actual, expected)), "tokens 8..9 are wrong");
  Fill(actual.Slice({0, 0}, {1, 1}), 50);
  EXPECT_THAT(DescribeWrong(WrongRegion(actual, expected)),
              ::testing::MatchesRegex("9 elements in tokens .* are wrong"));
}

TEST(Patterns, NameHowAResultRelatesToTheExpectedOne) {
  const Tensor expected = Draws({16, 16});
  const auto cause_of = [&](const Tensor& actual) {
    return RecognisePattern(Against(Contiguous(actual), expected), kAxes).value_or(Pattern()).cause;
  };
  const auto with_rows = [&](const std::function<int64_t(int64_t)>& source) {
    const Tensor moved = CopyOf(expected);
    for (int64_t row = 0; row < 16; ++row)
      Copy(expected.Select(0, source(row)), moved.Select(0, row));
    return moved;
  };
  EXPECT_EQ(cause_of(expected * 4), Cause::kWrongScale);
  EXPECT_EQ(cause_of(expected + 0.5), Cause::kConstantAdded);
  EXPECT_EQ(cause_of(expected * 0), Cause::kOutputUnwritten);
  EXPECT_EQ(cause_of(expected.Transpose(0, 1)), Cause::kWrongStride);
  EXPECT_EQ(cause_of(with_rows([](int64_t row) { return (row + 1) % 16; })), Cause::kWrongOffset);
  EXPECT_EQ(cause_of(with_rows([](int64_t row) { return 15 - row; })), Cause::kPermuted);
  EXPECT_EQ(cause_of(Draws({16, 16}, 2)), Cause::kUnknown);
}

TEST(Patterns, ASumThatLacksATermIsToldByItsStatistics) {
  const Tensor kept = Draws({64, 64}, 1) + Draws({64, 64}, 2) + Draws({64, 64}, 3);
  const auto pattern = RecognisePattern(Against(kept, kept + Draws({64, 64}, 4)), kAxes);
  ASSERT_TRUE(pattern);
  EXPECT_THAT(pattern->detail, HasSubstr("lacks one of about 4"));
}

TEST(Tolerance, AdmitsARoundedProductButNotOneThatLacksATerm) {
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
    const Tensor a = Cast(Draws({8, 32}, 1), dtype);
    const Tensor b = Cast(Draws({32, 8}, 2), dtype);
    const Rounding rounding = Rounding::Of({dtype});
    const Estimate estimate =
        Product(Cast(a, DType::kF64), nullptr, Cast(b, DType::kF64), rounding);
    const auto ratio_of = [&](const Tensor& actual) {
      return Comparison{actual, estimate.value, ToleranceOf(estimate, rounding)}.LargestRatio();
    };
    EXPECT_LT(ratio_of(Matmul(a, b)), 1) << Name(dtype);
    EXPECT_GT(ratio_of(Matmul(a.Slice(1, 0, 31), b.Slice(0, 0, 31))), 1) << Name(dtype);
  }
}

TEST(Tolerance, FollowsTheCoarsestType) {
  const std::vector stored{DType::kF32, DType::kBF16};
  EXPECT_EQ(Rounding::Of({DType::kF64}, stored).stage, Rounding::Of({DType::kBF16}).stage);
  EXPECT_TRUE(Rounding::Of(Precision::Parse("tf32")).has_few_bits());
  EXPECT_FALSE(Rounding::Of(Precision::Parse("f32")).has_few_bits());
}

TEST(Tolerance, OfADumpIsExactForIntegersAndIsNotWidenedByMasks) {
  const Tensor scores = Draws({1, 128});
  const Tensor masked = CopyOf(scores);
  Fill(masked.Slice(1, 64, 64), -10000);
  const auto first = [](const Tensor& expected, DType dtype,
                        std::optional<Precision> claimed = {}) {
    return ToValues(ToleranceOfDump(expected, dtype, DType::kF32, claimed))[0];
  };
  EXPECT_EQ(first(scores, DType::kI64), 0);
  EXPECT_LT(first(masked, DType::kF32), 2 * first(scores, DType::kF32));
  EXPECT_GT(first(scores, DType::kBF16), 100 * first(scores, DType::kF32));
  EXPECT_EQ(first(scores, DType::kF32, Precision{DType::kBF16}), first(scores, DType::kBF16));
}

TEST(Tolerance, Float8AddsHalfAStepOrAWholeOneIfAlreadyRounded) {
  const auto widened = [](const std::vector<double>& values, DType dtype) {
    const Tensor expected =
        FromValues(LogicalGpu::Host(), {std::ssize(values)}, DType::kF64, values);
    return ToValues(ToleranceOfFloat8(expected, expected * 0, dtype));
  };
  EXPECT_THAT(widened({0, -1.01, 300, 1000}, DType::kE4M3),
              ElementsAre(0x1p-10, 0x1p-4, 16, 1000 - 448 + 16));
  EXPECT_THAT(widened({0, -1, 448}, DType::kE4M3), ElementsAre(0x1p-9, 0x1p-3, 32));
  EXPECT_THAT(widened({1.01, 1e5}, DType::kE5M2), ElementsAre(0x1p-3, INFINITY));
}

TEST(Tolerance, TheUsersOwnIsAbsolutePlusRelative) {
  EXPECT_FALSE(UserTolerance::From({}, {}));
  const Tensor expected =
      FromValues(LogicalGpu::Host(), {2}, DType::kF64, std::vector<double>{0, -8});
  EXPECT_THAT(ToValues(UserTolerance::From(1, 0.25)->Around(expected)), ElementsAre(1, 3));
}

TEST(Distance, OneHugeRowNeitherHidesNorExcusesTheRest) {
  const Tensor whole = Draws({4, 32});
  Copy(whole.Select(0, 0) * 1000, whole.Select(0, 0));
  const Tensor actual = CopyOf(whole);
  Fill(actual.Select(0, 3), 0);
  const std::vector<Part> parts{{{0}, {0, 0}, actual}};
  const Distance distance = Measure(parts, whole);
  EXPECT_GT(distance.worst, 0.5);
  EXPECT_DOUBLE_EQ(distance.typical, distance.worst / 4);
}

TEST(ErrorBudget, GrowsWithTheTypeAndWithAcceptedErrors) {
  ErrorBudget budget(std::nullopt);
  budget.AllowFor({DType::kF32});
  EXPECT_EQ(budget.LimitOfOutput({}).typical, 0x1p-14);
  EXPECT_EQ(budget.Widen({}, DType::kF32, DType::kF64).typical, 0);
  EXPECT_EQ(budget.Widen({}, DType::kBF16, DType::kF32).typical, 0x1p-6);
  EXPECT_EQ(budget.LimitOfOutput({0.25, 0.25}).typical, 0x1p-6 + 1);
  budget.Accept({0.25, 0.5});
  EXPECT_EQ(budget.LimitOfOutput({}).typical, 0x1p-6 + 0.5);
  EXPECT_EQ(ErrorBudget(0.125).LimitOfOutput({1, 1}).worst, 0.125);
}

TEST(Axes, TheUsersNamesApplyWhereTheyFit) {
  EXPECT_THAT(AxesFor(2, ParseAxes("row, column")), ElementsAre("row", "column"));
  EXPECT_THAT(AxesFor(3, ParseAxes("row,column")), ElementsAre("batch", "token", "dim"));
  EXPECT_EQ(AxesFor(5).back(), "axis4");
  EXPECT_REFUSED(ParseAxes("a,a"), "different names");
  EXPECT_REFUSED(ParseAxes("rank,a"), "'rank' is taken");
}

TEST(ComparisonReport, EveryViewNamesTheCauseAndKeepsUsersTextAsText) {
  const Tensor expected = Draws({4, 4});
  ComparisonReport report{.subject = {{"kernel", "<b>\n.cu"}}};
  EXPECT_THAT(ToText(report), HasSubstr("PASS"));
  report.findings.push_back(
      {.cause = Cause::kWrongScale, .bad = WrongRegion(expected * 2, expected)});
  EXPECT_THAT(ToText(report), HasSubstr("cause: wrong_scale."));
  EXPECT_THAT(ToText(report), Not(HasSubstr("<b>\n")));
  const Json json = ReportAsJson("check", report);
  EXPECT_EQ(json["verdict"], "fail");
  EXPECT_EQ(json["findings"][0]["cause"], "wrong_scale");
  EXPECT_EQ(json["findings"][0]["bad"]["dim"].dump(), "[[0,3]]");
  EXPECT_THAT(ReportAsHtml("check", report), HasSubstr("&#60;b&#62;"));
}

}  // namespace
}  // namespace heddle::compare
