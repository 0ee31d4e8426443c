#include "heddle/ops/attention_spec.h"

namespace heddle::ops {
namespace {

using Use = SweepShape::Use;

std::vector<SweepShape> Sweep(bool has_window) {
  // batch, seq, heads, dim, kv_seq, kv_heads, window
  std::vector<SweepShape> rows{{{2, 100, 3, 40, 100, 3, 24}},
                               {{3, 37, 4, 16, 53, 2, 19}, Use::kEveryInput},
                               {{1, 1, 1, 1, 1, 1, 1}},
                               {{5, 2, 6, 7, 9, 3, 3}},
                               {{2, 17, 4, 31, 15, 1, 1}},
                               {{3, 32, 2, 64, 32, 2, 32}},
                               {{1, 33, 6, 65, 131, 2, 64}},
                               {{2, 63, 1, 96, 64, 1, 2}},
                               {{1, 64, 3, 33, 65, 3, 63}},
                               {{2, 65, 1, 128, 200, 1, 33}},
                               {{1, 127, 2, 32, 127, 1, 200}},
                               {{1, 256, 2, 8, 128, 2, 128}},
                               {{1, 129, 2, 63, 257, 2, 65}},
                               {{1, 151, 2, 24, 77, 1, 67}, Use::kEveryInput},
                               {{2, 19, 1, 127, 23, 1, 300}},
                               {{1, 21, 2, 256, 35, 2, 16}},
                               {{9, 3, 34, 12, 5, 17, 2}},
                               {{1, 1031, 1, 4, 1031, 1, 257}},
                               {{1, 4099, 1, 8, 4099, 1, 4000}, Use::kLongSum},
                               {{4, 512, 8, 4, 512, 8, 129}, Use::kFillsGpu},
                               {{3, 1000, 16, 64, 1000, 4, 500}, Use::kFillsGpu},
                               {{4100, 8, 512, 128, 8, 512, 5}, Use::kHuge}};
  if (has_window) return rows;
  for (SweepShape& row : rows) row.sizes.pop_back();
  return rows;
}

OperationSpec PlainSpec() {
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
          .reductions = {{"dim", "q"}, {"kv_seq", "v"}},
          .data_size = "batch",
          .model_size = "heads",
          .layout_follows_call = true};
}

}  // namespace

OperationSpec AttentionSpec(const AttentionExtras& extras) {
  OperationSpec spec = PlainSpec();
  spec.sweep = Sweep(extras.window);
  const auto add = [&](const std::string& name, std::vector<std::string> aliases) {
    spec.usual_call.terms.push_back({name});
    spec.aliases[name] = std::move(aliases);
  };
  if (extras.bias) {
    add("bias", {"attnbias", "attentionbias"});
    spec.roles.insert(spec.roles.end() - 1, {"bias", {"batch", "heads", "seq", "kv_seq"}});
    spec.input_kinds.insert(spec.input_kinds.end(), {"masked", "padded"});
  }
  if (extras.lse) {
    add("lse", {"softmaxlse", "logsumexp"});
    spec.roles.back().access = Access::kResult;
    spec.roles.push_back({.name = "lse",
                          .dims = {"batch", "heads", "seq"},
                          .access = Access::kResult,
                          .is_wide = true});
  }
  if (extras.window) {
    // Not window_size, which in FlashAttention leaves out the query's own key.
    add("window", {"slidingwindow"});
    // It has no axis: rounded up to whole tiles along with the tokens, it would hide no key.
    spec.sizes.push_back({.name = "window"});
  }
  if (extras.softcap) {
    add("softcap", {"logitcap", "logitsoftcap", "logitssoftcap", "attnlogitsoftcapping"});
    spec.settings.push_back({"softcap", Cause::kWrongScale});
    // Only a bias can move logits beyond the cap.
    if (!extras.bias) spec.input_kinds = {"normal", "large", "shifted"};
  }
  return spec;
}

}  // namespace heddle::ops
