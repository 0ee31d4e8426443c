// Multi-head attention: out = softmax(scale q k^T) v.

#include "heddle/kernels/attention.h"

#include <fmt/format.h>

#include <cmath>

#include "heddle/core/sizes.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/reduce.h"
#include "heddle/ops/logits.h"
#include "heddle/ops/operation.h"

namespace heddle::ops {
namespace {

using Use = SweepShape::Use;

constexpr int64_t kWarp = 32;
// A setting that no call passes: the dims are dealt out to a warp's lanes, and each group of this
// many lanes sums only its own.
constexpr const char* kLanesSummed = "lanes_summed";
// Flash kernels take up to this many keys at a time.
constexpr int64_t kLargestKeyTile = 256;
// Queries and keys of the kind "large" are scaled by this, so logits spread past exp's range in
// f32.
constexpr double kLargeScale = 6;
// From the first key to the last, "rising" logits grow by this much: every tile has a new maximum,
// and the early keys still count.
constexpr double kLogitRise = 6;

OperationSpec Spec() {
  const std::vector<std::string> query_dims{"batch", "seq", "heads", "dim"};
  const std::vector<std::string> key_dims{"batch", "kv_seq", "kv_heads", "dim"};
  return {.name = "mha",
          .usual_call = Prototype::Parse("mha(q, k, v, out, batch, seq, heads, dim<=128, causal)"),
          .roles = {{"q", query_dims}, {"k", key_dims}, {"v", key_dims}, {"out", query_dims}},
          .sizes = {{.name = "batch", .axis = "batch", .otherwise = 1},
                    {.name = "seq", .axis = "token"},
                    {.name = "heads", .axis = "head", .otherwise = 1},
                    {.name = "dim", .axis = "dim"},
                    {.name = "kv_seq", .axis = "token", .same_as = "seq"},
                    {.name = "kv_heads", .axis = "head", .same_as = "heads"},
                    {.name = "causal", .otherwise = 0, .is_flag = true}},
          .settings = {{"scale", Cause::kWrongScale}},
          .aliases = {{"q", {"query", "queries"}},
                      {"k", {"key", "keys"}},
                      {"v", {"value", "values"}},
                      {"batch", {"b", "bs", "batchsize", "batches", "nbatch"}},
                      {"seq",
                       {"s", "n", "t", "l", "seqlen", "seqlenq", "seqq", "qlen", "len", "tokens"}},
                      {"heads", {"h", "nh", "numheads", "nheads", "nhead"}},
                      {"dim", {"d", "hd", "headdim", "dhead", "dk", "headsize"}},
                      {"causal", {"iscausal", "mask"}},
                      {"kv_seq", {"seqlenk", "seqk", "kvlen", "seqkv", "seqlenkv"}},
                      {"kv_heads", {"numkvheads", "nkvheads", "hkv"}},
                      {"scale", {"smscale", "softmaxscale"}}},
          .keywords = {{"causal", {"is_causal"}}, {"scale", {"sm_scale", "softmax_scale"}}},
          .input_kinds = {"normal", "large", "shifted", "negative", "very_negative", "positive"},
          // batch, seq, heads, dim, kv_seq, kv_heads
          .sweep = {{{2, 100, 3, 40, 100, 3}},
                    {{3, 37, 4, 16, 53, 2}, Use::kEveryInput},
                    {{1, 1, 1, 1, 1, 1}},
                    {{5, 2, 6, 7, 9, 3}},
                    {{2, 17, 4, 31, 15, 1}},
                    {{3, 32, 2, 64, 32, 2}},
                    {{1, 33, 6, 65, 131, 2}},
                    {{2, 63, 1, 96, 64, 1}},
                    {{1, 64, 3, 33, 65, 3}},
                    {{2, 65, 1, 128, 200, 1}},
                    {{1, 127, 2, 32, 127, 1}},
                    {{1, 256, 2, 8, 128, 2}},
                    {{1, 129, 2, 63, 257, 2}},
                    {{1, 151, 2, 24, 77, 1}, Use::kEveryInput},
                    {{2, 19, 1, 127, 23, 1}},
                    {{1, 21, 2, 256, 35, 2}},
                    {{9, 3, 34, 12, 5, 17}},
                    {{1, 1031, 1, 4, 1031, 1}},
                    {{1, 4099, 1, 8, 4099, 1}, Use::kLongSum},
                    {{4, 512, 8, 4, 512, 8}, Use::kFillsGpu},
                    {{3, 1000, 16, 64, 1000, 4}, Use::kFillsGpu},
                    {{4100, 8, 512, 128, 8, 512}, Use::kHuge}},
          .reductions = {{"dim", "q"}, {"kv_seq", "v"}},
          .data_size = "batch",
          .model_size = "heads",
          .layout_follows_call = true};
}

// Adds `shift` to every logit, through dim 0 of q and k.
void ShiftLogits(const Inputs& inputs, double shift, double scale) {
  const double root = std::sqrt(std::abs(shift) / scale);
  Fill(inputs[0].Select(3, 0), root);
  Fill(inputs[1].Select(3, 0), std::copysign(root, shift));
}

// The mean over keys of a [batch, kv_seq, kv_heads, dim] tensor, for each query head.
Tensor MeanOverKeys(const Tensor& keys, int64_t heads) {
  const Shape& s = keys.shape();
  const Tensor mean = Reduce(ReduceOp::kAvg, keys, 1).Reshape({s[0], s[2], 1, s[3]});
  return Contiguous(mean.BroadcastTo({s[0], s[2], heads / s[2], s[3]}))
      .Reshape({s[0], 1, heads, s[3]});
}

// Cuts k and v to `keys`, or pads them with zeros. A causal mask hides any such padding.
void PadKeys(const Problem& problem, Inputs& inputs, int64_t keys) {
  for (int role = 1; role <= 2 && problem.size("causal") == 0; ++role) {
    const Tensor old = inputs[role].Slice(1, 0, std::min(keys, inputs[role].size(1)));
    inputs[role] = Full(old.gpu(), {old.size(0), keys, old.size(2), old.size(3)}, old.dtype(), 0);
    Copy(old, inputs[role].Slice(1, 0, old.size(1)));
  }
}

void InterleaveKvHeads(Problem& problem, Inputs& inputs) {
  for (int role = 1; role <= 2; ++role) {
    const Shape s = inputs[role].shape();
    const Tensor repeated =
        Contiguous(inputs[role])
            .Reshape({s[0], s[1], 1, s[2], s[3]})
            .BroadcastTo({s[0], s[1], problem.size("heads") / s[2], s[2], s[3]});
    inputs[role] = Contiguous(repeated).Reshape({s[0], s[1], problem.size("heads"), s[3]});
  }
}

class MultiHeadAttention final : public Operation {
 public:
  MultiHeadAttention() : Operation(Spec()) {}

  std::string WhyInvalid(const Sizes& sizes) const override {
    return sizes.at("heads") % sizes.at("kv_heads") == 0 ? ""
                                                         : "heads must be a multiple of kv_heads";
  }

  // One KV head that serves several heads is replicated, as tensor-parallel models do it.
  std::vector<std::string> SplitWith(const std::string& size, const Sizes& sizes) const override {
    if (size != "heads" || (sizes.at("kv_heads") == 1 && sizes.at("heads") > 1)) return {size};
    return {"heads", "kv_heads"};
  }

  double DefaultSetting(std::string_view /*name*/, const Sizes& sizes) const override {
    return 1 / std::sqrt(static_cast<double>(sizes.at("dim")));
  }

  double Work(const Sizes& sizes) const override {
    // An exponential costs about as much as 8 more dims.
    return 4.0 * sizes.at("batch") * sizes.at("heads") * sizes.at("seq") * sizes.at("kv_seq") *
           (sizes.at("dim") + 8.0);
  }

  void ShapeInputs(const Problem& problem, std::string_view kind, Inputs& draws) const override {
    const double scale = *Options(problem).scale;
    if (kind == "large") {
      draws[0] = draws[0] * kLargeScale;
      draws[1] = draws[1] * kLargeScale;
    } else if (kind == "shifted") {
      // A stray key with logit 0 now outweighs the real ones, and a sum over v keeps growing.
      ShiftLogits(draws, kShiftedLogit, scale);
      draws[2] = draws[2] + 1;
    } else if (kind == "negative") {
      ShiftLogits(draws, -kExtremeLogit, scale);
    } else if (kind == "very_negative") {
      // f16 cannot hold more before scaling.
      ShiftLogits(draws, kVeryNegativeLogit / (problem.precision.dtype == DType::kF16 ? 10 : 1),
                  scale);
    } else if (kind == "positive") {
      ShiftLogits(draws, kExtremeLogit, scale);
    } else if (kind == "rising" || kind == "falling") {
      // Logits that depend on the key's position alone.
      const double step = (kind == "rising" ? kLogitRise : -kLogitRise) / scale /
                          static_cast<double>(draws[1].size(1));
      Fill(draws[0], 0);
      Fill(draws[0].Select(3, 0), 1);
      const Tensor first_dim = draws[1].Slice(3, 0, 1);
      Copy(AlongDim(first_dim, 1, [&](int64_t key) { return step * static_cast<double>(key); })
               .BroadcastTo(first_dim.shape()),
           first_dim);
    }
  }

  std::string TorchBody(const Problem& /*problem*/) const override {
    return R"(k, v = (x.repeat_interleave(q.shape[2] // x.shape[2], 2) for x in (k, v))
logits = torch.einsum("bqhd,bkhd->bhqk", q, k) * scale
seen = torch.ones(logits.shape[-2:], dtype=torch.bool, device=q.device)
seen = seen.tril(k.shape[1] - q.shape[1]) if causal else seen
weights = logits.masked_fill(~seen, torch.finfo(q.dtype).min).softmax(-1) * seen
return torch.einsum("bhqk,bkhd->bqhd", weights, v))";
  }

  Tensor Evaluate(const Problem& problem, const Inputs& in) const override {
    const auto lanes = static_cast<int64_t>(problem.Setting(kLanesSummed, 0));
    if (lanes == 0) return Attention(in[0], in[1], in[2], Options(problem));
    Tensor out = in[0] * 0;
    for (int64_t group = 0; group < kWarp / lanes; ++group) {
      const Tensor own =
          AlongDim(in[0], 3, [&](int64_t dim) { return dim % kWarp / lanes == group ? 1 : 0; });
      out = out + Attention(in[0] * own, in[1], in[2], Options(problem)) * own;
    }
    return out;
  }

  // With weights p, an error e in each logit moves an output by the sum of p e (v - out). The sums
  // of p^2 and of p^2 v^2 that its variance needs come from attention at twice the scale.
  Estimate Expect(const Problem& problem, const Inputs& in,
                  const Rounding& rounding) const override {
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

  std::vector<Variant> Variants(const Problem& problem) const override {
    std::vector<Variant> variants = ScaleVariants();
    const auto add = [&](Cause cause, const std::string& what, decltype(Variant::before) before,
                         std::vector<std::string> suspects) {
      variants.push_back({cause, what, std::move(before), nullptr, std::move(suspects)});
    };
    if (problem.size("causal") != 0) {
      add(Cause::kCausalOffByOne, "each query also sees the next key",
          [](Problem& p, Inputs&) { p.settings["causal_shift"] = 1; }, {"causal"});
      add(Cause::kCausalOffByOne, "a query does not see its own key",
          [](Problem& p, Inputs&) { p.settings["causal_shift"] = -1; }, {"causal"});
      add(Cause::kCausalMisaligned, "the mask ignores the difference between seq and kv_seq",
          [](Problem& p, Inputs&) {
            p.settings["causal_shift"] = static_cast<double>(p.size("seq") - p.size("kv_seq"));
          },
          {"causal", "kv_seq"});
      add(Cause::kWrongMask, "the causal mask is not applied",
          [](Problem& p, Inputs&) { p.sizes["causal"] = 0; }, {"causal"});
    } else {
      add(Cause::kWrongMask, "the causal mask is always applied",
          [](Problem& p, Inputs&) { p.sizes["causal"] = 1; }, {"causal"});
      for (int64_t tile = 2; tile <= kLargestKeyTile; tile *= 2) {
        add(Cause::kTailUnmasked,
            fmt::format("the zeros that pad the keys to a multiple of {} take part in the softmax",
                        tile),
            [tile](Problem& p, Inputs& in) { PadKeys(p, in, RoundUp(in[1].size(1), tile)); },
            {"seq", "kv_seq"});
      }
      add(Cause::kPartialReduction, "the last key is left out",
          [](Problem& p, Inputs& in) { PadKeys(p, in, std::max<int64_t>(in[1].size(1) - 1, 1)); },
          {"seq"});
    }
    for (int64_t lanes = kWarp / 2; lanes >= kWarp / 4; lanes /= 2) {
      add(Cause::kPartialReduction,
          fmt::format("a warp's sum over dim stops at groups of {} lanes", lanes),
          [lanes](Problem& p, Inputs&) { p.settings[kLanesSummed] = static_cast<double>(lanes); },
          {"dim"});
    }
    if (problem.size("kv_heads") < problem.size("heads")) {
      add(Cause::kWrongOffset, "head h reads KV head h % kv_heads, not h / (heads / kv_heads)",
          InterleaveKvHeads, {"kv_heads"});
    }
    return variants;
  }

  std::optional<Explanation> Probe(Experiments& experiments) const override {
    if (experiments.kind() != "normal") return ExplainExtremeLogits(experiments);
    if (!experiments.Passes("falling") || experiments.Passes("rising")) return std::nullopt;
    return Explanation{.cause = Cause::kMissingRescale,
                       .detail =
                           "It is right when logits fall from key to key, and wrong when they "
                           "rise: sums made under an earlier maximum are not rescaled."};
  }

 private:
  // These hold at every shape, which a fitted factor does not.
  static std::vector<Variant> ScaleVariants() {
    using Formula = double (*)(double dim, double heads, double seq);
    const std::pair<const char*, Formula> formulas[] = {
        {"1", [](double, double, double) { return 1.0; }},
        {"1 / dim", [](double dim, double, double) { return 1 / dim; }},
        {"sqrt(dim)", [](double dim, double, double) { return std::sqrt(dim); }},
        {"1 / sqrt(heads * dim)",
         [](double dim, double heads, double) { return 1 / std::sqrt(heads * dim); }},
        {"1 / sqrt(heads)", [](double, double heads, double) { return 1 / std::sqrt(heads); }},
        {"1 / sqrt(seq)", [](double, double, double seq) { return 1 / std::sqrt(seq); }},
        {"1 / sqrt(64)", [](double, double, double) { return 0.125; }},
        {"1 / sqrt(128)", [](double, double, double) { return std::sqrt(1.0 / 128); }}};
    std::vector<Variant> variants;
    for (const auto& formula : formulas) {
      const auto before = [scale = formula.second](Problem& p, Inputs&) {
        p.settings["scale"] = scale(p.size("dim"), p.size("heads"), p.size("seq"));
      };
      variants.push_back(
          {Cause::kWrongScale,
           fmt::format("the logits are scaled by {}, not by 1 / sqrt(dim)", formula.first),
           before,
           nullptr,
           {"scale", "dim"}});
    }
    return variants;
  }

  AttentionOptions Options(const Problem& problem) const {
    return {problem.size("causal") != 0, SettingOf(problem, "scale"),
            static_cast<int64_t>(problem.Setting("causal_shift", 0))};
  }
};

}  // namespace

const Operation& AttentionOperation() {
  static const MultiHeadAttention kOperation;
  return kOperation;
}

}  // namespace heddle::ops
