#include <algorithm>

#include "heddle/kernels/copy.h"
#include "heddle/kernels/matmul.h"
#include "heddle/kernels/operands.h"
#include "heddle/mesh/ops.h"
#include "heddle/mesh/rule.h"

namespace heddle {
namespace {

using Pieces = const std::vector<Tensor>&;

constexpr int kTokens = 1;
constexpr int kHeads = 2;

Shape BatchOf(const Shape& matrices) { return {matrices.begin(), matrices.end() - 2}; }

bool HoldsItsKeys(const Layout& queries, const Layout& keys, int64_t group) {
  for (int rank = 0; rank < queries.mesh().ranks(); ++rank) {
    const Box q = queries.BoxOf(rank);
    const Box k = keys.BoxOf(rank);
    if (q.shape[kHeads] == 0) continue;
    if (q.offset[kHeads] < k.offset[kHeads] * group ||
        q.offset[kHeads] + q.shape[kHeads] > (k.offset[kHeads] + k.shape[kHeads]) * group)
      return false;
  }
  return true;
}

// A rank's heads may begin and end within the group of a KV head, which takes up to three calls.
Tensor AttendHeads(Pieces in, int64_t first_head, int64_t first_kv_head, int64_t group,
                   const AttentionOptions& options) {
  const Tensor& q = in[0];
  std::optional<Tensor> out;
  for (int64_t done = 0; done < q.size(kHeads);) {
    const int64_t head = first_head + done;
    const int64_t left = q.size(kHeads) - done;
    const int64_t count = head % group == 0 && left >= group ? left / group * group
                                                             : std::min(left, group - head % group);
    const auto of_keys = [&](const Tensor& all) {
      return all.Slice(kHeads, head / group - first_kv_head, std::max<int64_t>(1, count / group));
    };
    Tensor part = Attention(q.Slice(kHeads, done, count), of_keys(in[1]), of_keys(in[2]), options);
    if (count == q.size(kHeads)) return part;
    if (!out) out.emplace(q.gpu(), q.shape(), q.dtype());
    Copy(part, out->Slice(kHeads, done, count));
    done += count;
  }
  return out.value_or(q);
}

}  // namespace

DTensor Matmul(const DTensor& a, const DTensor& b, CallSite site) {
  const Shape shape = ProductShape(a.shape(), b.shape());
  const auto batch = [&](const Shape& operand) {
    return BroadcastLetters(BatchOf(operand), BatchOf(shape));
  };
  const Rule rule{"Matmul",
                  {batch(a.shape()) + "mk", batch(b.shape()) + "kn"},
                  batch(shape) + "mn",
                  Rule::Linearity::kInEach};
  return RunSharded(rule, {a, b}, shape, site, [](int, Pieces in) { return Matmul(in[0], in[1]); });
}

DTensor GatedMlp(const DTensor& x, const DTensor& w_gate, const DTensor& w_up,
                 const DTensor& w_down, UnaryOp activation, CallSite site) {
  RequireMlpShapes(x.shape(), w_gate.shape(), w_up.shape(), w_down.shape());
  Shape shape = x.shape();
  shape.back() = w_down.shape()[1];
  const std::string tokens = Letters(shape.size() - 1);
  return RunSharded({"GatedMlp", {tokens + ".", ".i", ".i", "io"}, tokens + "o"},
                    {x, w_gate, w_up, w_down}, shape, site, [&](int, Pieces in) {
                      return GatedMlp(in[0], in[1], in[2], in[3], activation);
                    });
}

DTensor Attention(const DTensor& q, const DTensor& k, const DTensor& v,
                  const AttentionOptions& options, CallSite site) {
  RequireAttentionShapes(q.shape(), k.shape(), v.shape());
  const Rule rule{"Attention", {"bth.", "b.h.", "b.h."}, "bth."};
  ShardingStrategy strategy = ChooseStrategy(rule, {q, k, v});
  const int64_t group =
      std::max<int64_t>(1, q.shape()[kHeads] / std::max<int64_t>(1, k.shape()[kHeads]));
  const Layout queries(q.mesh().shape(), q.shape(), strategy.inputs[0]);
  Placements& of_keys = strategy.inputs[1];
  if (!HoldsItsKeys(queries, {queries.mesh(), k.shape(), of_keys}, group))
    std::replace(of_keys.begin(), of_keys.end(), Placement::Shard(kHeads), Placement::Replicate());
  strategy.inputs[2] = of_keys;
  const Layout keys(queries.mesh(), k.shape(), of_keys);

  const auto attend = [&](int rank, Pieces in) {
    const Box box = queries.BoxOf(rank);
    // The mask is aligned with the last query of all, not with the rank's last.
    AttentionOptions own = options;
    own.causal_shift += box.offset[kTokens] + box.shape[kTokens] - q.shape()[kTokens];
    return AttendHeads(in, box.offset[kHeads], keys.BoxOf(rank).offset[kHeads], group, own);
  };
  return RunSharded(rule, {q, k, v}, q.shape(), site, attend, strategy);
}

}  // namespace heddle
