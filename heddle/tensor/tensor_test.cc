#include "heddle/tensor/tensor.h"

#include <numeric>

#include "heddle/tensor/strided_loop.h"
#include "heddle/testing/testing.h"

namespace heddle {
namespace {

using ::testing::ElementsAre;

// 0, 1, 2, ... in row-major order.
Tensor Counting(const Shape& shape) {
  Tensor tensor(LogicalGpu::Host(), shape, DType::kI32);
  std::iota(tensor.data<int32_t>(), tensor.data<int32_t>() + tensor.numel(), 0);
  return tensor;
}

// Read through the strides one by one, so that no kernel takes part.
std::vector<int32_t> Elements(const Tensor& tensor) {
  std::vector<int32_t> elements;
  for (int64_t i = 0; i < tensor.numel(); ++i) {
    const Shape index = Unravel(i, tensor.shape());
    const int64_t offset =
        std::inner_product(index.begin(), index.end(), tensor.strides().begin(), int64_t{0});
    elements.push_back(tensor.data<int32_t>()[offset]);
  }
  return elements;
}

TEST(TensorView, ANewTensorIsRowMajor) {
  const Tensor x = Counting({2, 3, 4});
  EXPECT_EQ(x.strides(), (Shape{12, 4, 1}));
  EXPECT_EQ(x.size(-1), 4);
  EXPECT_EQ(x.bytes(), 96);
  EXPECT_TRUE(x.is_contiguous());
  EXPECT_EQ(x.Describe(), "i32[2, 3, 4]");
  EXPECT_EQ(Counting({}).numel(), 1);
}

TEST(TensorView, SlicesPickTheirElements) {
  const Tensor x = Counting({3, 4});
  EXPECT_THAT(Elements(x.Slice(1, 1, 2, 2)), ElementsAre(1, 3, 5, 7, 9, 11));
  EXPECT_THAT(Elements(x.Slice({1, 2}, {2, 2})), ElementsAre(6, 7, 10, 11));
  EXPECT_THAT(Elements(x.Select(-1, 3)), ElementsAre(3, 7, 11));
  EXPECT_EQ(x.Select(0, 1).shape(), Shape{4});
  EXPECT_EQ(x.Slice(0, 3, 0).numel(), 0);
  EXPECT_TRUE(x.Slice(0, 1, 2).is_contiguous());
  EXPECT_FALSE(x.Slice(1, 0, 2).is_contiguous());
}

TEST(TensorView, SlicesBeyondTheEndAreRefused) {
  const Tensor x = Counting({3, 4});
  EXPECT_REFUSED(x.Slice(1, 2, 2, 2), "do not fit dim 1 of i32[3, 4]");
  EXPECT_REFUSED(x.Slice(0, -1, 1), "do not fit");
  EXPECT_REFUSED(x.Slice(0, 0, 2, INT64_MAX), "do not fit");
  EXPECT_REFUSED(x.Slice({2, 0}, {2, 4}), "does not fit");
  EXPECT_REFUSED(x.Select(0, 3), "do not fit");
}

TEST(TensorView, AViewSharesTheMemoryAndKeepsItAlive) {
  const LogicalGpu gpu(CpuDevice());
  Tensor row;
  {
    const Tensor x(gpu, {2, 64}, DType::kI32);
    row = x.Select(0, 1);
    EXPECT_EQ(row.data<int32_t>(), x.data<int32_t>() + 64);
  }
  EXPECT_GE(gpu.memory().used, 512);
  row = Tensor();
  EXPECT_EQ(gpu.memory().used, 0);
}

TEST(TensorView, DimsCanBeReordered) {
  EXPECT_THAT(Elements(Counting({2, 3}).Transpose(0, -1)), ElementsAre(0, 3, 1, 4, 2, 5));
  const Tensor x = Counting({2, 3, 4});
  EXPECT_EQ(x.Permute({2, 0, 1}).shape(), (Shape{4, 2, 3}));
  EXPECT_EQ(x.Permute({2, 0, 1}).strides(), (Shape{1, 12, 4}));
  EXPECT_REFUSED(x.Permute({0, 0, 1}), "does not name each dim");
}

TEST(TensorView, BroadcastingFollowsNumPy) {
  EXPECT_THAT(Elements(Counting({2, 1}).BroadcastTo({2, 2, 2})),
              ElementsAre(0, 0, 1, 1, 0, 0, 1, 1));
  EXPECT_EQ(BroadcastShapes({5, 1, 0}, {3, 1}), (Shape{5, 3, 0}));
  EXPECT_REFUSED(BroadcastShapes({2, 3}, {2}), "do not broadcast");
  EXPECT_REFUSED(Counting({2, 3}).BroadcastTo({3}), "cannot broadcast");
}

TEST(TensorView, OnlyContiguousTensorsChangeShapeOrType) {
  const Tensor x = Counting({2, 3});
  EXPECT_THAT(Elements(x.Reshape({3, 2}).Select(0, 1)), ElementsAre(2, 3));
  EXPECT_REFUSED(x.Reshape({4}), "the sizes differ");
  EXPECT_REFUSED(x.Transpose(0, 1).Reshape({6}), "call Contiguous first");
  EXPECT_EQ(x.Reinterpret(DType::kU8).shape(), Shape{24});
  EXPECT_REFUSED(x.Reshape({6}).Slice(0, 1, 2).Reinterpret(DType::kI64), "aligned");
}

TEST(StridedLoop, MergesDimsThatFollowOneAnotherInEveryOperand) {
  const Shape shape{2, 3, 4};
  const Shape dense{12, 4, 1};
  const Shape padded{20, 4, 1};
  EXPECT_EQ(StridedLoop<2>(shape, {&dense, &dense}).row_length(), 24);
  const StridedLoop<2> loop(shape, {&dense, &padded});
  EXPECT_EQ(loop.row_length(), 12);
  EXPECT_EQ(loop.rows, 2);
  EXPECT_THAT(loop.At(1, 5).of, ElementsAre(17, 25));
}

TEST(StridedLoop, RunsStopAtTheEndOfARowAndAtTheLongestLength) {
  const Shape strides{10, 1};
  std::vector<std::pair<int64_t, int64_t>> runs;
  StridedLoop<1>({2, 5}, {&strides}).ForEachRun(1, 9, 3, [&](const auto& at, int64_t length) {
    runs.emplace_back(at.of[0], length);
  });
  using ::testing::Pair;
  EXPECT_THAT(runs, ElementsAre(Pair(1, 3), Pair(4, 1), Pair(10, 3), Pair(13, 1)));
}

}  // namespace
}  // namespace heddle
