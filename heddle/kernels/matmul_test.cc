#include "heddle/kernels/matmul.h"

#include <cmath>

#include "heddle/kernels/copy.h"
#include "heddle/testing/families.h"
#include "heddle/testing/testing.h"

namespace heddle {
namespace {

using testing::Iota;
using testing::Near;

Tensor Exact(const Tensor& x) { return Cast(To(x, LogicalGpu::Host()), DType::kF64); }

HEDDLE_TEST_ON_EACH_DEVICE(MatmulKernels);

TEST_P(MatmulKernels, GivesAHandWorkedResult) {
  for (const DType dtype : {DType::kF64, DType::kF32, DType::kF16, DType::kBF16}) {
    const Tensor a = Iota(gpu(), {2, 3}, dtype);
    EXPECT_EQ(ToValues(Matmul(a, Iota(gpu(), {3, 2}, dtype))),
              (std::vector<double>{10, 13, 28, 40}));
    EXPECT_EQ(ToValues(Matmul(a, a.Transpose(0, 1))), (std::vector<double>{5, 14, 14, 50}));
    EXPECT_EQ(ToValues(Matmul(a.Slice(1, 0, 0), Tensor(gpu(), {0, 1}, dtype))),
              (std::vector<double>{0, 0}));
  }
  const auto one = [&](double value) { return Full(gpu(), {1, 1}, DType::kF64, value); };
  EXPECT_NEAR(ToValues(GatedMlp(one(1), one(2), one(3), one(5)))[0], 15 * 2 / (1 + std::exp(-2.0)),
              1e-14);
}

TEST_P(MatmulKernels, GatedMlpMatchesTheReferenceInEveryTypeAndLayout) {
  for (const Shape& s : {Shape{1, 1, 1}, Shape{130, 72, 200}, Shape{3, 259, 65}, Shape{2100, 24, 9},
                         Shape{7, 16, 600}}) {
    for (const auto& [dtype, tolerance] : {std::pair{DType::kF64, 1e-12},
                                           {DType::kF32, 3e-5},
                                           {DType::kF16, 1.5e-2},
                                           {DType::kBF16, 1.2e-1}}) {
      for (const bool transposed : {false, true}) {
        const auto weight = [&, type = dtype](int64_t in, int64_t out, uint64_t seed) {
          const Tensor stored =
              RandomNormal(gpu(), transposed ? Shape{out, in} : Shape{in, out}, type, seed) *
              (1 / std::sqrt(in));
          return transposed ? stored.Transpose(0, 1) : stored;
        };
        const Tensor x = RandomNormal(gpu(), {1, s[0], s[1]}, dtype, 1);
        const Tensor gate = weight(s[1], s[2], 2);
        const Tensor up = weight(s[1], s[2], 3);
        const Tensor down = weight(s[2], s[1], 4);
        const UnaryOp activation = transposed ? UnaryOp::kGelu : UnaryOp::kSilu;
        EXPECT_TRUE(Near(GatedMlp(x, gate, up, down, activation),
                         GatedMlp(Exact(x), Exact(gate), Exact(up), Exact(down), activation),
                         tolerance))
            << x.Describe() << gate.Describe() << transposed;
      }
    }
  }
}

// Each height of the streamed kernel, split sums, wide and narrow tiles, and cuBLASLt's sizes.
TEST_P(MatmulKernels, EveryScheduleAndInstructionSetMatchesTheReference) {
  const int64_t wide = on_gpu() ? 9000 : 300;
  for (const Shape& s :
       {Shape{1, 2100, 1100}, Shape{3, 70, 2112}, Shape{17, 520, 200}, Shape{50, 1100, 77},
        Shape{128, 264, wide}, Shape{129, 72, 136}, Shape{600, 200, wide}}) {
    for (const bool transposed : {false, true}) {
      const DType dtype = s[0] % 2 == 0 ? DType::kBF16 : DType::kF16;
      const auto weight = [&](uint64_t seed) {
        const Tensor stored =
            RandomNormal(gpu(), transposed ? Shape{s[2], s[1]} : Shape{s[1], s[2]}, dtype, seed) *
            (1 / std::sqrt(s[1]));
        return transposed ? stored.Transpose(0, 1) : stored;
      };
      const auto exact = [](const Tensor& tensor) { return Cast(tensor, DType::kF64); };
      const Tensor x = RandomNormal(gpu(), {s[0], s[1]}, dtype, 1);
      const Tensor gate = weight(2);
      const Tensor up = weight(3);
      const Tensor plain = Matmul(exact(x), exact(gate));
      const Tensor gated = GatedProduct(exact(x), exact(gate), exact(up));
      const double step = dtype == DType::kF16 ? 0x1p-10 : 0x1p-7;
      testing::ForEachKernelFamily(on_gpu(), [&] {
        EXPECT_TRUE(Near(Matmul(x, gate), plain, 3 * step)) << x.Describe() << transposed;
        EXPECT_TRUE(Near(GatedProduct(x, gate, up), gated, 10 * step))
            << x.Describe() << transposed;
        EXPECT_TRUE(Near(Matmul(x, gate), Matmul(x, gate)));
        EXPECT_TRUE(Near(GatedProduct(x, gate, up), GatedProduct(x, gate, up)));
      });
    }
  }
}

TEST_P(MatmulKernels, GateAndUpMayBeLaidOutDifferently) {
  const Tensor x = RandomNormal(gpu(), {9, 16}, DType::kF16, 1) * 0.25;
  const Tensor gate = RandomNormal(gpu(), {16, 64}, DType::kF16, 2).Slice(1, 8, 24);
  const Tensor up = RandomNormal(gpu(), {24, 16}, DType::kF16, 3).Transpose(0, 1);
  EXPECT_TRUE(
      Near(GatedProduct(x, gate, up), GatedProduct(Exact(x), Exact(gate), Exact(up)), 1e-2));
  EXPECT_REFUSED(Matmul(x, x), "cannot multiply [9, 16] by [9, 16]");
}

}  // namespace
}  // namespace heddle
