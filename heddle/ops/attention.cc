// Multi-head attention: out = softmax(scale q k^T) v, with the extras of attention_spec.h.

#include "heddle/kernels/attention.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "heddle/core/error.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/reduce.h"
#include "heddle/ops/attention_dense.h"
#include "heddle/ops/attention_faults.h"
#include "heddle/ops/attention_inputs.h"
#include "heddle/ops/attention_spec.h"
#include "heddle/ops/registry.h"

namespace heddle::ops {
namespace {

// Logits of normal inputs have a deviation of 1, which a model's cap of 30 or 50 would hardly bend.
constexpr double kDefaultCap = 1.5;
// What a logit costs beside its products, in dims: an exponential, or the dense reference's passes.
constexpr double kWorkOfFusedLogit = 8;
constexpr double kWorkOfDenseLogit = 40;

// The mean over keys of a [batch, kv_seq, kv_heads, dim] tensor, for each query head.
Tensor MeanOverKeys(const Tensor& keys, int64_t heads) {
  const Shape& s = keys.shape();
  const Tensor mean = Reduce(ReduceOp::kAvg, keys, 1).Reshape({s[0], s[2], 1, s[3]});
  return Contiguous(mean.BroadcastTo({s[0], s[2], heads / s[2], s[3]}))
      .Reshape({s[0], 1, heads, s[3]});
}

const Operation& AttentionWith(const std::set<std::string>& named);

class MultiHeadAttention final : public ExtensibleOperation {
 public:
  explicit MultiHeadAttention(const AttentionExtras& extras)
      : ExtensibleOperation(AttentionSpec(extras)), extras_(extras) {}

  std::set<std::string> Extras() const override { return {"bias", "lse", "softcap", "window"}; }

  const Operation& With(const std::set<std::string>& named) const override {
    return AttentionWith(named);
  }

  std::string WhyInvalid(const Sizes& sizes) const override {
    return sizes.at("heads") % sizes.at("kv_heads") == 0 ? ""
                                                         : "heads must be a multiple of kv_heads";
  }

  // One KV head that serves several heads is replicated, as tensor-parallel models do it.
  std::vector<std::string> SplitWith(const std::string& size, const Sizes& sizes) const override {
    if (size != "heads" || (sizes.at("kv_heads") == 1 && sizes.at("heads") > 1)) return {size};
    return {"heads", "kv_heads"};
  }

  double DefaultSetting(std::string_view name, const Sizes& sizes) const override {
    if (name == "softcap") return extras_.softcap ? kDefaultCap : 0;
    return 1 / std::sqrt(static_cast<double>(sizes.at("dim")));
  }

  double Work(const Sizes& sizes) const override {
    return 4.0 * sizes.at("batch") * sizes.at("heads") * sizes.at("seq") * sizes.at("kv_seq") *
           (sizes.at("dim") + (extras_.any() ? kWorkOfDenseLogit : kWorkOfFusedLogit));
  }

  // Only the keys that a query sees count.
  std::optional<double> Arithmetic(const Problem& problem) const override {
    const int64_t keys = problem.size("kv_seq");
    const int64_t reach = extras_.window ? problem.size("window") : keys + problem.size("seq");
    double logits = 0;
    for (int64_t own = keys - problem.size("seq"); own < keys; ++own) {
      const int64_t end = std::min(own + (problem.size("causal") != 0 ? 1 : reach), keys);
      logits +=
          static_cast<double>(std::max<int64_t>(end - std::max<int64_t>(own - reach + 1, 0), 0));
    }
    return 4.0 * logits * problem.size("batch") * problem.size("heads") * problem.size("dim");
  }

  void ShapeInputs(const Problem& problem, std::string_view kind, Inputs& draws) const override {
    ShapeAttentionInputs({*this, problem}, problem, kind, draws);
  }

  // No gradient flows into lse, so the body leaves it out.
  std::string TorchBody(const Problem& /*problem*/) const override {
    std::string body = R"(k, v = (x.repeat_interleave(q.shape[2] // x.shape[2], 2) for x in (k, v))
logits = torch.einsum("bqhd,bkhd->bhqk", q, k) * scale
own = k.shape[1] - q.shape[1]
seen = torch.ones(logits.shape[-2:], dtype=torch.bool, device=q.device)
seen = seen.tril(own) if causal else seen
)";
    if (extras_.window) body += "seen = seen.triu(own - window + 1).tril(own + window - 1)\n";
    if (extras_.softcap) body += "logits = softcap * torch.tanh(logits / softcap)\n";
    if (extras_.bias) body += "logits, seen = logits + bias, seen & ~bias.isneginf()\n";
    return body +
           R"(weights = logits.masked_fill(~seen, torch.finfo(q.dtype).min).softmax(-1) * seen
return torch.einsum("bhqk,bkhd->bqhd", weights.to(v.dtype), v))";
  }

  std::string FastTorchBody(const Problem& problem) const override {
    if (extras_.any()) return TorchBody(problem);
    return R"(q, k, v = (x.transpose(1, 2) for x in (q, k, v))
options = {"is_causal": causal, "scale": scale}
if causal and q.shape[2] != k.shape[2]:
    from torch.nn.attention.bias import causal_lower_right
    options |= {"is_causal": False, "attn_mask": causal_lower_right(q.shape[2], k.shape[2])}
if q.shape[1] != k.shape[1]:
    options["enable_gqa"] = True
return F.scaled_dot_product_attention(q, k, v, **options).transpose(1, 2))";
  }

  Tensor Evaluate(const Problem& problem, const Inputs& in) const override {
    using attention_mistake::kWarp;
    const auto lanes = static_cast<int64_t>(problem.Setting(attention_mistake::kLanesSummed, 0));
    if (lanes == 0 || problem.output().name == "lse") return Attend(problem, in);
    Tensor out = in[0] * 0;
    for (int64_t group = 0; group < kWarp / lanes; ++group) {
      const Tensor own =
          AlongDim(in[0], 3, [&](int64_t dim) { return dim % kWarp / lanes == group ? 1 : 0; });
      Inputs of_group = in;
      of_group[0] = in[0] * own;
      out = out + Attend(problem, of_group) * own;
    }
    return out;
  }

  // With weights p, an error e in each logit moves an output by the sum of p e (v - out). The sums
  // of p^2 and of p^2 v^2 that its variance needs come from attention at twice the scale.
  Estimate Expect(const Problem& problem, const Inputs& in,
                  const Rounding& rounding) const override {
    if (extras_.any()) return ExpectDenseAttention({*this, problem}, problem, in, rounding);
    const AttentionOptions options = Options(problem);
    const double scale = *options.scale;
    const Tensor v_squared = Square(in[2]);
    const auto [out, log_sum] = ReferenceAttention(in[0], in[1], in[2], options);
    const auto [sharp_v_squared, sharp_log_sum] = ReferenceAttention(
        in[0], in[1], v_squared, {options.causal, 2 * scale, options.causal_shift});
    const Tensor p_squared = Map(UnaryOp::kExp, sharp_log_sum - log_sum * 2);

    const int64_t heads = problem.size("heads");
    const auto keys = static_cast<double>(in[1].size(1));
    const Tensor typical_logit = sharp_log_sum - log_sum;
    const Tensor terms_squared =
        Reduce(ReduceOp::kSum, Square(in[0]) * MeanOverKeys(Square(in[1]), heads), 3);
    const Tensor logit_variance = (Square(typical_logit) + terms_squared * (scale * scale) + 1) *
                                  (rounding.stage + rounding.sum * problem.size("dim"));
    const double summing = rounding.stage + rounding.sum * keys;
    const Tensor variance = sharp_v_squared * ((logit_variance + summing) * p_squared) +
                            Square(out) * (logit_variance * p_squared + summing) +
                            MeanOverKeys(v_squared, heads) * (rounding.floor * keys);
    return Stored({out, variance}, rounding);
  }

  Tensor RunOwn(const Problem& problem, const Inputs& in) const override {
    if (extras_.any()) {
      throw UsageError(
          "heddle's own attention has no bias, lse, softcap or window, so name your kernel, as in "
          "`heddle check kernel.cu --op mha`");
    }
    return Evaluate(problem, in);
  }

  std::vector<Variant> Variants(const Problem& problem) const override {
    return AttentionVariants(*this, extras_, problem);
  }

  std::optional<Explanation> Probe(Experiments& experiments) const override {
    return ProbeAttention(extras_, experiments);
  }

 private:
  AttentionOptions Options(const Problem& problem) const {
    return {problem.size("causal") != 0, SettingOf(problem, "scale"),
            static_cast<int64_t>(problem.Setting(attention_mistake::kCausalShift, 0))};
  }

  Tensor Attend(const Problem& problem, const Inputs& in) const {
    return extras_.any() ? EvaluateDenseAttention({*this, problem}, problem, in)
                         : Attention(in[0], in[1], in[2], Options(problem));
  }

  AttentionExtras extras_;
};

// There is one instance for each set of extras, at the index that has a bit for each of them.
const Operation& AttentionWith(const std::set<std::string>& named) {
  static constexpr std::pair<const char*, bool AttentionExtras::*> kExtras[] = {
      {"bias", &AttentionExtras::bias},
      {"lse", &AttentionExtras::lse},
      {"softcap", &AttentionExtras::softcap},
      {"window", &AttentionExtras::window}};
  static const std::deque<MultiHeadAttention> kInstances = [] {
    std::deque<MultiHeadAttention> instances;
    for (size_t index = 0; index < 1U << std::size(kExtras); ++index) {
      AttentionExtras extras;
      for (size_t bit = 0; bit < std::size(kExtras); ++bit)
        extras.*kExtras[bit].second = (index >> bit & 1) != 0;
      instances.emplace_back(extras);
    }
    return instances;
  }();
  size_t index = 0;
  for (size_t bit = 0; bit < std::size(kExtras); ++bit) {
    if (named.contains(kExtras[bit].first)) index |= 1U << bit;
  }
  return kInstances[index];
}

}  // namespace

const Operation& AttentionOperation() { return AttentionWith({}); }

}  // namespace heddle::ops
