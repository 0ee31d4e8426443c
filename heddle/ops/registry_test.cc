// What every operation must keep to. A new one is tested here without an edit.

#include "heddle/ops/registry.h"

#include "heddle/compare/locator.h"
#include "heddle/kernels/copy.h"
#include "heddle/ops/signature.h"
#include "heddle/testing/testing.h"

namespace heddle::ops {
namespace {

class EachOperation : public ::testing::TestWithParam<const Operation*> {};

INSTANTIATE_TEST_SUITE_P(, EachOperation, ::testing::ValuesIn(AllOperations()),
                         [](const auto& test) { return test.param->spec().name; });

TEST_P(EachOperation, IsFoundByItsNameAndByItsUsualCall) {
  EXPECT_EQ(&FindOperation(GetParam()->spec().name), GetParam());
  EXPECT_EQ(MakeSignature({.call = GetParam()->spec().usual_call}).operation, GetParam());
}

TEST_P(EachOperation, UsesOnlyNamesThatItDeclares) {
  const OperationSpec& spec = GetParam()->spec();
  std::set<std::string> names;
  for (const Role& role : spec.roles) {
    names.insert(role.name);
    for (const std::string& dim : role.dims) EXPECT_NE(GetParam()->FindSize(dim), nullptr) << dim;
  }
  for (const SizeSpec& size : spec.sizes) names.insert(size.name);
  for (const Setting& setting : spec.settings) names.insert(setting.name);
  for (const auto& [name, others] : spec.aliases) EXPECT_TRUE(names.contains(name)) << name;
  for (const auto& [name, others] : spec.keywords) EXPECT_TRUE(names.contains(name)) << name;
  for (const Reduction& sum : spec.reductions) EXPECT_TRUE(names.contains(sum.size)) << sum.size;
  EXPECT_TRUE(names.contains(spec.data_size));
  EXPECT_EQ(spec.roles.back().name, "out");
  EXPECT_EQ(spec.input_kinds.front(), "normal");
  EXPECT_EQ(spec.sweep.back().use, SweepShape::Use::kHuge);
  const auto flags = std::ranges::count_if(spec.sizes, &SizeSpec::is_flag);
  for (const SweepShape& row : spec.sweep) EXPECT_EQ(row.sizes.size(), spec.sizes.size() - flags);
}

// The operation's own formula in the narrow type is a correct kernel.
TEST_P(EachOperation, ItsToleranceAdmitsRoundingAndNotAFifthMore) {
  const Operation& operation = *GetParam();
  const OperationSpec& spec = operation.spec();
  const SweepShape& row =
      *std::ranges::find(spec.sweep, SweepShape::Use::kEveryInput, &SweepShape::use);
  Sizes sizes;
  auto next = row.sizes.begin();
  for (const SizeSpec& size : spec.sizes) sizes[size.name] = size.is_flag ? 0 : *next++;
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
    const Problem problem =
        MakeSignature({.operation = &operation, .precision = compare::Precision{dtype}}).At(sizes);
    for (const std::string& kind : spec.input_kinds) {
      Inputs exact;
      for (int role = 0; role < problem.input_count(); ++role)
        exact.push_back(RandomNormal(LogicalGpu::Host(), problem.roles[role].ShapeAt(problem.sizes),
                                     DType::kF64, role));
      operation.ShapeInputs(problem, kind, exact);
      Inputs narrow;
      for (Tensor& input : exact) {
        narrow.push_back(Cast(input, dtype));
        input = Cast(narrow.back(), DType::kF64);
      }
      const Estimate estimate = operation.Expect(problem, exact, problem.rounding());
      compare::Comparison comparison{Cast(operation.RunOwn(problem, narrow), dtype), estimate.value,
                                     compare::ToleranceOf(estimate, problem.rounding())};
      EXPECT_LT(comparison.LargestRatio(), 1) << Name(dtype) << " " << kind;
      if (kind != "normal") continue;
      comparison.actual = estimate.value * 1.2;
      EXPECT_GT(comparison.LargestRatio(), 1) << Name(dtype);
    }
  }
}

}  // namespace
}  // namespace heddle::ops
