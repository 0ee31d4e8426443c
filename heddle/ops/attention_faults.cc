#include "heddle/ops/attention_faults.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "heddle/core/sizes.h"
#include "heddle/kernels/copy.h"
#include "heddle/ops/attention_formula.h"
#include "heddle/ops/logits.h"

namespace heddle::ops {
namespace {

namespace mistake = attention_mistake;

// Flash kernels take up to this many keys at a time.
constexpr int64_t kLargestKeyTile = 256;

// Cuts k, v and the bias to `keys`, or pads them with zeros. A causal mask hides any such padding.
void PadKeys(const Problem& problem, Inputs& inputs, int64_t keys) {
  for (int role = 1; role < problem.input_count() && problem.size("causal") == 0; ++role) {
    const int dim = problem.roles[role].DimOf("kv_seq");
    const Tensor old = inputs[role].Slice(dim, 0, std::min(keys, inputs[role].size(dim)));
    Shape shape = old.shape();
    shape[dim] = keys;
    inputs[role] = Full(old.gpu(), shape, old.dtype(), 0);
    Copy(old, inputs[role].Slice(dim, 0, old.size(dim)));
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

// These hold at every shape, which a fitted factor does not.
std::vector<Variant> ScaleVariants() {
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

std::vector<Variant> MaskAndSumVariants(const Problem& problem) {
  std::vector<Variant> variants;
  const auto add = [&](Cause cause, const std::string& what, decltype(Variant::before) before,
                       std::vector<std::string> suspects) {
    variants.push_back({cause, what, std::move(before), nullptr, std::move(suspects)});
  };
  if (problem.size("causal") != 0) {
    add(Cause::kCausalOffByOne, "each query also sees the next key",
        [](Problem& p, Inputs&) { p.settings[mistake::kCausalShift] = 1; }, {"causal"});
    add(Cause::kCausalOffByOne, "a query does not see its own key",
        [](Problem& p, Inputs&) { p.settings[mistake::kCausalShift] = -1; }, {"causal"});
    add(Cause::kCausalMisaligned, "the mask ignores the difference between seq and kv_seq",
        [](Problem& p, Inputs&) {
          p.settings[mistake::kCausalShift] = static_cast<double>(p.size("seq") - p.size("kv_seq"));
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
  for (const int64_t lanes : {mistake::kWarp / 2, mistake::kWarp / 4}) {
    add(Cause::kPartialReduction,
        fmt::format("a warp's sum over dim stops at groups of {} lanes", lanes),
        [lanes](Problem& p, Inputs&) {
          p.settings[mistake::kLanesSummed] = static_cast<double>(lanes);
        },
        {"dim"});
  }
  if (problem.size("kv_heads") < problem.size("heads")) {
    add(Cause::kWrongOffset, "head h reads KV head h % kv_heads, not h / (heads / kv_heads)",
        InterleaveKvHeads, {"kv_heads"});
  }
  return variants;
}

std::vector<Variant> WindowVariants(const Problem& problem) {
  const auto moved = [](const char* what, double start, double end) {
    const auto before = [=](Problem& p, Inputs&) {
      p.settings[mistake::kWindowStartShift] = start;
      p.settings[mistake::kWindowEndShift] = end;
    };
    return Variant{Cause::kWrongMask, what, before, nullptr, {"window"}};
  };
  const auto misalign = [](Problem& p, Inputs&) {
    for (const char* shift :
         {mistake::kCausalShift, mistake::kWindowStartShift, mistake::kWindowEndShift})
      p.settings[shift] = static_cast<double>(p.size("seq") - p.size("kv_seq"));
  };
  constexpr auto kFar = static_cast<double>(AttentionFormula::kFar);
  std::vector<Variant> variants{
      moved("the window reaches one key too far (window counts the query's own key)", -1, 1),
      moved("the window stops one key short", 1, -1),
      moved("the window is not applied", -kFar, kFar),
      {Cause::kCausalMisaligned,
       "the window ignores the difference between seq and kv_seq",
       misalign,
       nullptr,
       {"window", "kv_seq"}}};
  if (problem.size("causal") != 0) return variants;
  variants.insert(variants.end(),
                  {moved("the window takes in one more earlier key", -1, 0),
                   moved("the window lacks its earliest key", 1, 0),
                   moved("the window takes in one more later key", 0, 1),
                   moved("the window lacks its latest key", 0, -1),
                   moved("the window hides only earlier keys (if it is meant for causal attention "
                         "alone, say --shape causal=1)",
                         0, kFar),
                   {Cause::kWrongMask,
                    "the window reaches window / 2 keys to each side, not window - 1",
                    [](Problem& p, Inputs&) { p.sizes["window"] = p.size("window") / 2 + 1; },
                    nullptr,
                    {"window"}}});
  return variants;
}

std::vector<Variant> CapVariants(const Operation& operation, bool has_bias) {
  // scale * c * tanh(x / c) is a cap of scale * c on the scaled logits.
  const auto cap_first = [&operation](Problem& p, Inputs&) {
    const AttentionFormula formula(operation, p);
    p.settings["softcap"] = formula.cap * formula.scale;
  };
  std::vector<Variant> variants{{.cause = Cause::kWrongActivation,
                                 .description = "the soft cap is not applied",
                                 .before = [](Problem& p, Inputs&) { p.settings["softcap"] = 0; },
                                 .suspects = {"softcap"}},
                                {.cause = Cause::kWrongScale,
                                 .description = "the soft cap is applied before the scale",
                                 .before = cap_first,
                                 .suspects = {"softcap", "scale"}}};
  if (has_bias) {
    variants.push_back(
        {.cause = Cause::kWrongActivation,
         .description = "the soft cap is applied after the bias",
         .before = [](Problem& p, Inputs&) { p.settings[mistake::kBiasIsCapped] = 1; },
         .suspects = {"softcap", "bias"}});
  }
  return variants;
}

std::vector<Variant> BiasVariants(const Operation& operation, int bias) {
  return {{.cause = Cause::kWrongMask,
           .description = "the bias is not added",
           .before =
               [bias](Problem&, Inputs& in) {
                 in[bias] = Full(in[bias].gpu(), in[bias].shape(), DType::kF64, 0);
               },
           .suspects = {"bias"}},
          {.cause = Cause::kWrongScale,
           .description = "the bias is scaled along with the logits",
           .before = [&operation, bias](
                         Problem& p,
                         Inputs& in) { in[bias] = in[bias] * operation.SettingOf(p, "scale"); },
           .suspects = {"bias", "scale"}},
          {.cause = Cause::kWrongScale,
           .description = "the bias is not multiplied by log2(e) for an exponential in base 2",
           .before = [bias](Problem&, Inputs& in) { in[bias] = in[bias] * std::numbers::ln2; },
           .suspects = {"bias"}}};
}

std::vector<Variant> LseVariants() {
  return {{.cause = Cause::kWrongScale,
           .description = "lse is a logarithm in base 2, not the natural one",
           .after = [](const Problem&, const Tensor& lse) { return lse * std::numbers::log2e; },
           .suspects = {"lse"}},
          {.cause = Cause::kNoMaxSubtraction,
           .description = "the row's maximum is subtracted, and not added back to lse",
           .before = [](Problem& p, Inputs&) { p.settings[mistake::kLseLacksMaximum] = 1; },
           .suspects = {"lse"}}};
}

// For a kernel with a cap that fails on "large" inputs. Wrong but finite results then point to the
// cap itself, which the variants explain.
std::optional<Explanation> ExplainOverflowUnderCap(Experiments& experiments) {
  const auto again = experiments.Try("large");
  if (!again || !again->not_finite) return std::nullopt;
  if (!experiments.Passes("bent")) return ExplainExtremeLogits(experiments);
  return Explanation{.cause = Cause::kActivationOverflow,
                     .detail =
                         "It is right for logits that reach the soft cap, and not finite for those "
                         "far beyond it: its tanh overflows.",
                     .suspects = {"softcap"},
                     .inputs_to_avoid = {"large"}};
}

}  // namespace

std::vector<Variant> AttentionVariants(const Operation& operation, const AttentionExtras& extras,
                                       const Problem& problem) {
  std::vector<Variant> variants;
  const auto add = [&](const std::vector<Variant>& more) {
    variants.insert(variants.end(), more.begin(), more.end());
  };
  if (problem.output().name == "lse") add(LseVariants());
  if (extras.softcap) add(CapVariants(operation, extras.bias));
  if (extras.bias) add(BiasVariants(operation, problem.IndexOf("bias")));
  if (extras.window) add(WindowVariants(problem));
  add(ScaleVariants());
  add(MaskAndSumVariants(problem));
  return variants;
}

std::optional<Explanation> ProbeAttention(const AttentionExtras& extras, Experiments& experiments) {
  const std::string& kind = experiments.kind();
  if (kind == "padded") return std::nullopt;
  if (kind == "large" && extras.softcap) return ExplainOverflowUnderCap(experiments);
  if (kind != "normal") return ExplainExtremeLogits(experiments);
  if (!experiments.Passes("falling") || experiments.Passes("rising")) return std::nullopt;
  return Explanation{.cause = Cause::kMissingRescale,
                     .detail =
                         "It is right when logits fall from key to key, and wrong when they "
                         "rise: sums made under an earlier maximum are not rescaled."};
}

}  // namespace heddle::ops
