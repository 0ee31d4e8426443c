#include "heddle/kernels/attention.h"

#include <cmath>

#include "heddle/kernels/copy.h"
#include "heddle/kernels/elementwise.h"
#include "heddle/testing/families.h"
#include "heddle/testing/testing.h"

namespace heddle {
namespace {

using testing::Near;

struct Case {
  int64_t batch, seq, kv_seq, heads, kv_heads, dim;
};

Tensor HostReference(const Tensor& q, const Tensor& k, const Tensor& v,
                     const AttentionOptions& options) {
  const LogicalGpu& host = LogicalGpu::Host();
  return ReferenceAttention(To(q, host), To(k, host), To(v, host), options).out;
}

HEDDLE_TEST_ON_EACH_DEVICE(AttentionKernels);

TEST_P(AttentionKernels, ReferenceGivesAHandWorkedResult) {
  // Logits of 0 and ln 3 give weights of 1/4 and 3/4. With three queries, the first sees no key.
  const Tensor q = Full(gpu(), {1, 3, 1, 1}, DType::kF64, 1);
  const Tensor k = FromValues(gpu(), {1, 2, 1, 1}, DType::kF64, std::vector{0.0, std::log(3.0)});
  const Tensor v = FromValues(gpu(), {1, 2, 1, 1}, DType::kF64, std::vector{4.0, 8.0});
  const auto column = [&](const std::vector<double>& values) {
    return FromValues(gpu(), {1, 3, 1, 1}, DType::kF64, values);
  };
  EXPECT_TRUE(Near(ReferenceAttention(q, k, v).out, column({7, 7, 7}), 1e-14));
  const AttentionReference causal = ReferenceAttention(q, k, v, {.causal = true});
  EXPECT_TRUE(Near(causal.out, column({0, 4, 7}), 1e-14));
  EXPECT_TRUE(Near(causal.log_sum_exp, column({0, 0, std::log(4.0)}), 1e-14));
}

TEST_P(AttentionKernels, EveryTypeMatchesTheReferenceAtAwkwardSizes) {
  for (const Case& c :
       {Case{1, 1, 1, 1, 1, 1}, Case{2, 131, 131, 3, 3, 40}, Case{1, 5, 300, 4, 2, 64},
        Case{2, 200, 67, 2, 1, 128}, Case{1, 257, 257, 1, 1, 67}, Case{1, 70, 97, 2, 2, 256},
        Case{1, 33, 35, 1, 1, 300}}) {
    for (const auto& [dtype, tolerance] : {std::pair{DType::kF64, 1e-12},
                                           {DType::kF32, 2e-5},
                                           {DType::kF16, 4e-3},
                                           {DType::kBF16, 3e-2}}) {
      const Tensor q = RandomNormal(gpu(), {c.batch, c.seq, c.heads, c.dim}, dtype, 1);
      const Tensor k = RandomNormal(gpu(), {c.batch, c.kv_seq, c.kv_heads, c.dim}, dtype, 2);
      const Tensor v = RandomNormal(gpu(), k.shape(), dtype, 3);
      for (const bool causal : {false, true}) {
        const Tensor out = Attention(q, k, v, {causal});
        EXPECT_TRUE(Near(out, HostReference(q, k, v, {causal}), tolerance))
            << q.Describe() << k.Describe() << causal;
        EXPECT_TRUE(Near(out, Attention(q, k, v, {causal})));
      }
    }
  }
}

// Many tiles for each multiprocessor, an odd number of them, split keys, and one query.
TEST_P(AttentionKernels, EveryScheduleAndInstructionSetMatchesTheReference) {
  const int64_t many = on_gpu() ? 36 : 2;
  for (const Case& c :
       {Case{2, 601, 601, many, 2, 64}, Case{2, 601, 450, many, 1, 128},
        Case{1, 385, 700, 2 * many, 2, 256}, Case{1, 3, 3001, 2, 2, 128},
        Case{3, 1, 2500, 8, 2, 64}, Case{1, 700, 900, 1, 1, 96}, Case{2, 1, 999, 6, 1, 256}}) {
    for (const DType dtype : {DType::kF16, DType::kBF16}) {
      // Logits that spread widely make maxima rise late.
      const Tensor q =
          RandomNormal(gpu(), {c.batch, c.heads, c.seq, c.dim}, dtype, 1).Transpose(1, 2);
      const Tensor k = RandomNormal(gpu(), {c.batch, c.kv_seq, c.kv_heads, c.dim}, dtype, 2) * 4;
      const Tensor v = RandomNormal(gpu(), {c.batch, c.kv_seq, c.kv_heads, c.dim + 8}, dtype, 3)
                           .Slice(3, 8, c.dim);
      const AttentionOptions options{.causal = dtype == DType::kBF16};
      const Tensor expected = ReferenceAttention(q, k, v, options).out;
      testing::ForEachKernelFamily(on_gpu(), [&] {
        const Tensor out = Attention(q, k, v, options);
        EXPECT_TRUE(Near(out, expected, dtype == DType::kF16 ? 5e-3 : 4e-2)) << q.Describe();
        EXPECT_TRUE(Near(out, Attention(q, k, v, options)));
      });
    }
  }
}

TEST_P(AttentionKernels, TakesStridedInputsAndAScale) {
  const Tensor packed =
      RandomNormal(gpu(), {2, 3, 4, 50, 48}, DType::kBF16, 1);  // batch, qkv, head, token, dim
  for (const int64_t first_dim : {0, 3}) {
    const auto part = [&](int index) {
      return packed.Select(1, index).Transpose(1, 2).Slice(3, first_dim, 36);
    };
    EXPECT_TRUE(Near(Attention(part(0), part(1), part(2), {true, 0.05}),
                     HostReference(part(0), part(1), part(2), {true, 0.05}), 3e-2));
  }
}

TEST_P(AttentionKernels, UsesTensorCoresWhereThereAreAny) {
  EXPECT_EQ(AttentionKernelName(Tensor(gpu(), {1, 1, 1, 128}, DType::kBF16)),
            on_gpu() ? "tensor cores" : "fp32 on vector units");
}

TEST_P(AttentionKernels, MemoryIsLinearInTheLength) {
  const Tensor x = RandomNormal(gpu(), {1, 2048, 1, 2}, DType::kF32, 1);
  EXPECT_EQ(ReferenceAttention(x, x, x).out.shape(), x.shape());
  EXPECT_LT(gpu().memory().peak, 16 * x.bytes());
}

TEST_P(AttentionKernels, RefusesShapesThatDoNotFit) {
  const Tensor q(gpu(), {1, 4, 3, 8}, DType::kF32);
  const Tensor k(gpu(), {1, 4, 2, 8}, DType::kF32);
  EXPECT_REFUSED(Attention(q, k, k), "multiple of the KV heads");
  EXPECT_REFUSED(Attention(q, q, k), "one shape");
  EXPECT_REFUSED(Attention(q, q, q, {.scale = 0}), "positive");
  EXPECT_EQ(Attention(q.Slice(1, 0, 0), q, q).numel(), 0);
}

}  // namespace
}  // namespace heddle
