#include "heddle/ops/attention_dense.h"

#include <algorithm>
#include <limits>

#include "heddle/kernels/copy.h"
#include "heddle/kernels/matmul.h"
#include "heddle/kernels/reduce.h"

namespace heddle::ops {
namespace {

// A block has about this many logits: few enough for a CPU's caches, or enough to fill a GPU.
constexpr int64_t kLogitsOnCpu = 1 << 16;
constexpr int64_t kLogitsOnGpu = 1 << 24;
// Stands in for minus infinity where its square must be finite, so that a weight of 0 cancels it.
constexpr double kLowestSquarable = -1e100;
// In additions, the variance of a tanh that is made from exp. That error does not shrink with the
// argument, so the cap multiplies it.
constexpr double kAdditionsOfTanh = 16;

// Some queries, and the keys that any of them sees. Each tensor is [batch, heads, rows, columns].
struct Block {
  Tensor q, k, v;
  std::optional<Tensor> bias;
  std::optional<Tensor> mask;  // 0 or minus infinity.
};

struct Attended {
  Tensor scaled;   // scale q k^T.
  Tensor bent;     // Its tanh under a cap, from -1 to 1.
  Tensor logits;   // With the cap and the bias, and without the mask.
  Tensor weights;  // All 0 for a query that sees no key.
  Tensor has_key;  // 1 or 0 for each query.
  Tensor result;   // out or lse.
};

bool IsOfLse(const Problem& problem) { return problem.output().name == "lse"; }

// k or v as [batch, heads, kv_seq, dim].
Tensor ForEachHead(const Tensor& x, int64_t heads) {
  const Shape& s = x.shape();
  const Tensor grouped = Contiguous(x.Transpose(1, 2)).Reshape({s[0], s[2], 1, s[1], s[3]});
  return Contiguous(grouped.BroadcastTo({s[0], s[2], heads / s[2], s[1], s[3]}))
      .Reshape({s[0], heads, s[1], s[3]});
}

// Row i sees the columns from i + first to i + last.
Tensor BandMask(const Block& block, int64_t first, int64_t last) {
  const auto index = [](int64_t i) { return static_cast<double>(i); };
  const Tensor distance = AlongDim(block.k, 2, index).Transpose(2, 3) - AlongDim(block.q, 2, index);
  const Tensor depth = Map(BinaryOp::kMin, distance + static_cast<double>(1 - first),
                           distance * -1 + static_cast<double>(last + 1));
  return Map(UnaryOp::kLog, Map(BinaryOp::kMin, Map(UnaryOp::kRelu, depth), 1));
}

Attended Attend(const AttentionFormula& formula, const Problem& problem, const Block& block) {
  const auto has = [&](const char* mistake) { return problem.Setting(mistake, 0) != 0; };
  const bool bias_is_capped = has(attention_mistake::kBiasIsCapped);
  Attended a{.scaled = Matmul(block.q * formula.scale, block.k.Transpose(2, 3))};
  a.logits = block.bias && bias_is_capped ? a.scaled + *block.bias : a.scaled;
  if (formula.cap > 0) {
    a.bent = Map(UnaryOp::kSigmoid, a.logits * (2 / formula.cap)) * 2 + -1;
    a.logits = a.bent * formula.cap;
  }
  if (block.bias && !bias_is_capped) a.logits = a.logits + *block.bias;

  const Tensor masked = block.mask ? a.logits + *block.mask : a.logits;
  const Tensor largest =
      Map(BinaryOp::kMax, Reduce(ReduceOp::kMax, masked, 3), std::numeric_limits<double>::lowest());
  a.weights = Map(UnaryOp::kExp, masked - largest);
  // The largest term is 1, so a sum is either 0 or at least that.
  const Tensor sum = Reduce(ReduceOp::kSum, a.weights, 3);
  const Tensor divisor = Map(BinaryOp::kMax, sum, 1);
  a.has_key = Map(BinaryOp::kMin, sum, 1);
  MapInto(BinaryOp::kDivide, a.weights, divisor, a.weights);
  if (IsOfLse(problem)) {
    a.result = Map(UnaryOp::kLog, divisor);
    if (!has(attention_mistake::kLseLacksMaximum)) a.result = a.result + largest * a.has_key;
  } else {
    a.result = Matmul(a.weights, block.v);
  }
  return a;
}

// Of each logit, as the exponential gets it.
Tensor LogitVariance(const AttentionFormula& formula, const Block& block, const Attended& a,
                     const Rounding& rounding) {
  const double of_product = rounding.stage + rounding.sum * static_cast<double>(block.q.size(3));
  const Tensor terms_squared =
      Reduce(ReduceOp::kSum,
             Square(block.q * formula.scale) * Reduce(ReduceOp::kAvg, Square(block.k), 2), 3);
  Tensor variance = (Square(a.scaled) + terms_squared) * of_product;
  if (formula.cap > 0) {
    // The tanh passes an error on by its slope. Its argument, its value and their product with the
    // cap may each be stored.
    const Tensor bent_squared = Square(a.bent);
    variance = variance * Square(bent_squared + -1) +
               (bent_squared * (3 * rounding.stage) + kAdditionsOfTanh * rounding.sum) *
                   (formula.cap * formula.cap);
  }
  if (block.bias)
    variance = variance + Square(Map(BinaryOp::kMax, a.logits, kLowestSquarable)) * rounding.stage;
  return variance + of_product;
}

// With weights p, an error e in each logit moves an output by the sum of p e (v - out), and lse by
// the sum of p e. An error that a query's logits share, as from rounding scale * q, cancels in the
// first and not in the second, so there the errors are not taken as independent.
Tensor Variance(const AttentionFormula& formula, const Problem& problem, const Block& block,
                const Attended& a, const Rounding& rounding) {
  const auto keys = static_cast<double>(
      std::clamp<int64_t>(formula.last_key - formula.first_key + 1, 1, problem.size("kv_seq")));
  const double summing = rounding.stage + rounding.sum * keys;
  const Tensor of_logits = LogitVariance(formula, block, a, rounding);
  if (IsOfLse(problem))
    return (Reduce(ReduceOp::kSum, of_logits * a.weights, 3) + summing) / a.has_key;
  const Tensor of_weights = (of_logits + summing) * Square(a.weights);
  const Tensor v_squared = Square(block.v);
  return Matmul(of_weights, v_squared) +
         Square(a.result) * (Reduce(ReduceOp::kSum, of_weights, 3) + summing) +
         Reduce(ReduceOp::kAvg, v_squared, 2) * (rounding.floor * keys);
}

// Calls `visit` with each block, and with the index of its first query.
void ForEachBlock(const AttentionFormula& formula, const Problem& problem, const Inputs& in,
                  const std::function<void(const Block&, int64_t)>& visit) {
  // Fewer queries would leave each matrix product too small to pay for its call.
  constexpr int64_t kFewestQueries = 16;
  const Tensor q = in[0].Transpose(1, 2);
  const Tensor k = ForEachHead(in[1], q.size(1));
  const Tensor v = ForEachHead(in[2], q.size(1));
  const int bias = problem.IndexOf("bias");
  const int64_t keys = k.size(2);
  const int64_t logits = q.gpu().device().kind() == DeviceKind::kCpu ? kLogitsOnCpu : kLogitsOnGpu;
  const int64_t step = std::max(logits / (q.size(0) * q.size(1) * keys), kFewestQueries);
  for (int64_t start = 0; start < q.size(2); start += step) {
    const int64_t rows = std::min(step, q.size(2) - start);
    const int64_t begin = std::clamp<int64_t>(start + formula.first_key, 0, keys - 1);
    const int64_t columns = std::clamp(start + rows + formula.last_key, begin + 1, keys) - begin;
    Block block{q.Slice(2, start, rows), k.Slice(2, begin, columns), v.Slice(2, begin, columns)};
    if (bias >= 0) block.bias = in[bias].Slice(2, start, rows).Slice(3, begin, columns);
    const int64_t first = start + formula.first_key - begin;
    const int64_t last = start + formula.last_key - begin;
    if (first + rows > 1 || last + 1 < columns) block.mask = BandMask(block, first, last);
    visit(block, start);
  }
}

// Copies a block's part of the output in focus to its place in `whole`.
void Place(const Tensor& part, int64_t start, const Problem& problem, const Tensor& whole) {
  if (IsOfLse(problem)) {
    Copy(part.Select(3, 0), whole.Slice(2, start, part.size(2)));
  } else {
    Copy(part.Transpose(1, 2), whole.Slice(1, start, part.size(2)));
  }
}

}  // namespace

Tensor EvaluateDenseAttention(const AttentionFormula& formula, const Problem& problem,
                              const Inputs& inputs) {
  Tensor value(inputs[0].gpu(), problem.output_shape(), DType::kF64);
  ForEachBlock(formula, problem, inputs, [&](const Block& block, int64_t start) {
    Place(Attend(formula, problem, block).result, start, problem, value);
  });
  return value;
}

Estimate ExpectDenseAttention(const AttentionFormula& formula, const Problem& problem,
                              const Inputs& inputs, const Rounding& rounding) {
  const Tensor value(inputs[0].gpu(), problem.output_shape(), DType::kF64);
  const Tensor variance(inputs[0].gpu(), problem.output_shape(), DType::kF64);
  ForEachBlock(formula, problem, inputs, [&](const Block& block, int64_t start) {
    const Attended attended = Attend(formula, problem, block);
    Place(attended.result, start, problem, value);
    Place(Variance(formula, problem, block, attended, rounding), start, problem, variance);
  });
  return Stored({value, variance}, rounding);
}

}  // namespace heddle::ops
