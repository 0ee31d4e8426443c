#include <cmath>

#include "heddle/core/random.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/elementwise.h"
#include "heddle/kernels/normalise.h"
#include "heddle/kernels/reduce.h"
#include "heddle/testing/testing.h"

namespace heddle {
namespace {

using testing::Iota;
using testing::Near;
using Values = std::vector<double>;

constexpr std::array kTypes{DType::kF64, DType::kF32, DType::kF16, DType::kBF16, DType::kI8,
                            DType::kI16, DType::kI32, DType::kI64, DType::kU8};

HEDDLE_TEST_ON_EACH_DEVICE(TensorOps);

TEST_P(TensorOps, ViewsPickTheRightElements) {
  const Tensor x = Iota(gpu(), {3, 4});
  EXPECT_EQ(ToValues(x.Slice(1, 1, 2, 2)), (Values{1, 3, 5, 7, 9, 11}));
  EXPECT_EQ(ToValues(x.Slice({1, 2}, {2, 2}).Transpose(0, -1)), (Values{6, 10, 7, 11}));
  EXPECT_EQ(ToValues(x.Select(1, 3).BroadcastTo({2, 3})), (Values{3, 7, 11, 3, 7, 11}));
  EXPECT_EQ(ToValues(x.Select(0, 2).Select(0, 1)), Values{9});
  EXPECT_EQ(x.Slice(0, 3, 0).numel(), 0);
  EXPECT_REFUSED(x.Slice(1, 1, 3, 2), "do not fit dim 1 of f32[3, 4]");
  EXPECT_REFUSED(x.Transpose(0, 1).Reshape({12}), "Contiguous");
  EXPECT_REFUSED(x.Permute({0, 0}), "each dim");
  EXPECT_REFUSED(x.BroadcastTo({3, 1}), "cannot broadcast");
}

TEST_P(TensorOps, RandomStridedCopiesMatchIndexing) {
  Random random(1);
  for (int round = 0; round < 100; ++round) {
    Shape shape(random.Between(1, 4));
    for (int64_t& size : shape) size = random.Between(1, 9);
    const DType dtype = random.Pick(kTypes);
    const auto scramble = [&](Tensor view) {
      for (int dim = 0; dim < view.ndim(); ++dim)
        view = view.Slice(dim, random.Between(0, 1), shape[dim], random.Between(1, 2));
      return view;
    };
    Shape roomy = shape;
    for (int64_t& size : roomy) size = 2 * size + 1;
    const Tensor whole = Cast(RandomNormal(gpu(), roomy, DType::kF32, round) * 20, dtype);
    const Tensor source = scramble(whole).Transpose(0, -1);
    const Tensor destination =
        scramble(Tensor(LogicalGpu(device()), roomy, dtype)).Transpose(0, -1);
    Copy(source, destination);

    const Values all = ToValues(whole);
    Values expected;
    for (int64_t i = 0; i < source.numel(); ++i) {
      const Shape at = Unravel(i, source.shape());
      int64_t offset = (source.data() - whole.data()) / SizeOf(dtype);
      for (int dim = 0; dim < source.ndim(); ++dim) offset += at[dim] * source.stride(dim);
      expected.push_back(all[offset]);
    }
    ASSERT_EQ(ToValues(destination), expected) << source.Describe();
  }
}

TEST_P(TensorOps, IndicesGoBeyondThirtyTwoBits) {
  // The CPU commits only the pages that are touched.
  if (device().info().memory_bytes < int64_t{6} << 30) GTEST_SKIP() << "needs 6 GiB";
  const Tensor huge(gpu(), {3, (int64_t{1} << 31) - (1 << 29)}, DType::kI8);
  const Tensor corner = huge.Slice(1, huge.size(1) - 5, 5);
  Copy(Iota(gpu(), {3, 5}, DType::kI8), corner);
  EXPECT_EQ(ToValues(huge.Reshape({huge.numel()}).Slice(0, huge.numel() - 2, 2)), (Values{13, 14}));
  EXPECT_TRUE(Near(corner + 1, Iota(gpu(), {3, 5}, DType::kI8, 1)));
}

TEST_P(TensorOps, CastsBetweenAllTypes) {
  for (const DType from : kTypes) {
    for (const DType to : kTypes)
      EXPECT_TRUE(Near(Cast(Iota(gpu(), {101}, from), to), Iota(gpu(), {101})));
    EXPECT_EQ(ToValues(Cast(Iota(gpu(), {3}, from), DType::kBool)), (Values{0, 1, 1}));
  }
  const Tensor big = Full(gpu(), {}, DType::kI64, 0x1p60) + 1;
  EXPECT_EQ(ToValues(big - Full(gpu(), {}, DType::kI64, 0x1p60)), Values{1});
}

TEST_P(TensorOps, ElementwiseBroadcastsAndPromotes) {
  const Tensor sum = Iota(gpu(), {2, 1}, DType::kI32) + Iota(gpu(), {3}, DType::kBF16) * 0.5;
  EXPECT_EQ(sum.dtype(), DType::kBF16);
  EXPECT_EQ(ToValues(sum), (Values{0, 0.5, 1, 1, 1.5, 2}));
  EXPECT_EQ(ToValues(Iota(gpu(), {2}, DType::kI8) / Full(gpu(), {}, DType::kI8, 4)),
            (Values{0, 0.25}));
  EXPECT_REFUSED(Iota(gpu(), {2}) + Iota(gpu(), {3}), "do not broadcast");
  EXPECT_REFUSED(Iota(gpu(), {2}) + Iota(LogicalGpu(device()), {2}), "different logical GPUs");
}

TEST_P(TensorOps, ActivationsHaveTheirKnownValues) {
  const Tensor x = FromValues(gpu(), {4}, DType::kF32, Values{-1000, -1, 2, 1000});
  const auto expect = [&](UnaryOp op, const Values& values) {
    EXPECT_TRUE(Near(Map(op, x), FromValues(gpu(), {4}, DType::kF64, values), 1e-6));
  };
  expect(UnaryOp::kSilu, {0, -0.26894142, 1.76159416, 1000});
  expect(UnaryOp::kGelu, {0, -0.15865525, 1.95449974, 1000});
  expect(UnaryOp::kGeluTanh, {0, -0.15880801, 1.95459769, 1000});
  expect(UnaryOp::kSigmoid, {0, 0.26894142, 0.88079708, 1});
  expect(UnaryOp::kRelu, {0, 0, 2, 1000});
}

TEST_P(TensorOps, AlignedAndUnalignedRowsEqualFloat64) {
  for (const auto& [dtype, tolerance] :
       {std::pair{DType::kF32, 1e-5}, {DType::kF16, 4e-3}, {DType::kBF16, 4e-2}}) {
    for (const auto& [offset, length] : {std::pair{0, 4808}, {1, 4808}, {0, 4803}, {8, 8}}) {
      const Tensor draws = RandomNormal(gpu(), {7 * 4816}, dtype, length) * 0.5;
      const Tensor x = draws.Slice(0, offset, 3L * length).Reshape({3, length});
      const Tensor y = draws.Slice(0, 3L * 4816, 3L * length).Reshape({3, length});
      const auto expect = [&, most = tolerance](const auto& compute) {
        EXPECT_TRUE(Near(compute(x, y), compute(Cast(x, DType::kF64), Cast(y, DType::kF64)), most))
            << x.Describe();
      };
      expect([](const Tensor& a, const Tensor& b) { return a - b; });
      expect([](const Tensor& a, const Tensor&) { return Map(UnaryOp::kSilu, a) * 0.5; });
      expect([](const Tensor& a, const Tensor& b) { return RmsNorm(a, b.Select(0, 1), 1e-6); });
      expect([](const Tensor& a, const Tensor&) { return Softmax(a, 1) * (a.size(1) / 8.0); });
    }
  }
}

TEST_P(TensorOps, ReducesAlongAnyDim) {
  const Tensor x = Iota(gpu(), {2, 3, 100});
  EXPECT_EQ(ToValues(Reduce(ReduceOp::kSum, x, -1)),
            (Values{4950, 14950, 24950, 34950, 44950, 54950}));
  EXPECT_TRUE(Near(Reduce(ReduceOp::kAvg, x, 1), x.Slice(1, 1, 1)));
  EXPECT_TRUE(Near(Reduce(ReduceOp::kMin, x.Transpose(0, 2), 2), x.Transpose(0, 2).Slice(2, 0, 1)));
  EXPECT_EQ(ToValues(Reduce(ReduceOp::kSum, Full(gpu(), {4096}, DType::kBF16, 1))), Values{4096});
  Fill(x.Select(2, 37).Select(0, 1), NAN);
  EXPECT_TRUE(std::isnan(ToValues(Reduce(ReduceOp::kMax, x))[0]));
  EXPECT_REFUSED(Reduce(ReduceOp::kMax, x.Slice(0, 0, 0), 0), "empty");
}

TEST_P(TensorOps, RandomValuesAreNormalAndTheSameOnEveryDevice) {
  const Tensor x = RandomNormal(gpu(), {100, 1000}, DType::kF64, 5);
  EXPECT_NEAR(ToValues(Reduce(ReduceOp::kAvg, x))[0], 0, 0.02);
  EXPECT_NEAR(ToValues(Reduce(ReduceOp::kAvg, x * x))[0], 1, 0.02);
  EXPECT_TRUE(Near(x, RandomNormal(LogicalGpu::Host(), {100, 1000}, DType::kF64, 5), 1e-13));
}

}  // namespace
}  // namespace heddle
