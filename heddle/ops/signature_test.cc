#include "heddle/ops/signature.h"

#include "heddle/core/random.h"
#include "heddle/ops/registry.h"
#include "heddle/testing/testing.h"

namespace heddle::ops {
namespace {

using ::testing::ElementsAre;

struct Flags {
  std::string op, call, shape, dtype = "f32", layout;
};

Signature Parse(const Flags& flags) {
  SignatureOptions options{.shape = ParseTerms(flags.shape, "--shape"),
                           .precision = compare::Precision::Parse(flags.dtype),
                           .layouts = ParseDimOrders(flags.layout)};
  if (!flags.op.empty()) options.operation = &FindOperation(flags.op);
  if (!flags.call.empty()) options.call = Prototype::Parse(flags.call);
  return MakeSignature(options);
}

TEST(Prototype, PrintsWhatItCanParseAgain) {
  const std::string text = "f(q:bf16, seq%8<=512, dim=64, scale:f64=0.125, -3, 0.5f)";
  EXPECT_EQ(Prototype::Parse(text).ToString(), text);
  EXPECT_EQ(Prototype::Parse(" f( seq <= 512 % 8 ,causal=true ) ").ToString(),
            "f(seq%8<=512, causal=true)");
}

TEST(Signature, TheOrderOfTheSizesGivesTheLayout) {
  const Signature named = Parse(
      {.call = "mha_kernel(q, k, v, out, batch=1, heads=2048, seq=16, dim=256)", .dtype = "f16"});
  EXPECT_EQ(named.symbol, "mha_kernel");
  EXPECT_EQ(named.rule("heads").built_in, 2048);
  EXPECT_EQ(named.rule("causal").built_in, 0);
  EXPECT_THAT(named.layouts[1], ElementsAre(0, 2, 1, 3));
  EXPECT_THAT(Parse({.call = "f(q, k, v, out)", .shape = "heads=2,batch=1,seq=6,dim=8"}).layouts[3],
              ElementsAre(2, 0, 1, 3));
  const Signature weights = Parse({.op = "gatemlp", .layout = "w_gate=inter,hidden"});
  EXPECT_THAT(weights.layouts[1], ElementsAre(1, 0));
  EXPECT_THAT(weights.layouts[2], ElementsAre(0, 1));
}

TEST(Signature, AnOperationHasOnlyTheExtrasThatAreNamed) {
  EXPECT_EQ(Parse({.op = "mha"}).operation->FindSize("window"), nullptr);
  EXPECT_EQ(Parse({.op = "mha", .shape = "window=7"}).rule("window").built_in, 7);
  const Signature capped =
      Parse({.call = "f(q, k, v, lse, out, seq, dim, softcap)", .dtype = "bf16"});
  EXPECT_EQ(capped.base.IndexOf("bias"), -1);
  EXPECT_EQ(capped.base.output().name, "out");
  EXPECT_EQ(capped.base.roles.back().dtype, DType::kF32);
  EXPECT_REFUSED(Parse({.call = "f(q, k, v, out, seq, dim, cap)"}), "bias, lse, softcap, window");
  EXPECT_REFUSED(Parse({.op = "mha", .shape = "window=0"}), "at least 1");
}

TEST(Signature, OnlyALayoutOfTheirOwnReordersTheBiasAndLse) {
  Flags flags{.call = "f(q, k, v, bias, out, lse, batch, seq, heads, dim)",
              .layout = "batch,seq,heads,dim"};
  EXPECT_THAT(Parse(flags).layouts[3], ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(Parse(flags).layouts[5], ElementsAre(0, 1, 2));
  flags.layout = "bias=batch,heads,kv_seq,seq;lse=batch,seq,heads";
  EXPECT_THAT(Parse(flags).layouts[3], ElementsAre(0, 1, 3, 2));
  EXPECT_THAT(Parse(flags).layouts[5], ElementsAre(0, 2, 1));
}

TEST(Signature, RolesImplyTheOperationAndRulesBindTheSweep) {
  const Signature signature =
      Parse({.call = "f(x, w_gate, w_up, out:f32, tokens%64, hidden<=40, inter, -3, 0.5f, stream)",
             .dtype = "bf16"});
  EXPECT_EQ(signature.operation->spec().name, "gatemlp");
  EXPECT_THAT(signature.base.output().dims, ElementsAre("tokens", "inter"));
  EXPECT_EQ(signature.base.output().dtype, DType::kF32);
  EXPECT_EQ(signature.base.roles[0].dtype, DType::kBF16);
  EXPECT_EQ(signature.rule("tokens").Nearest(65), 128);
  EXPECT_EQ(signature.rule("hidden").Nearest(65), 40);
  EXPECT_EQ(signature.arguments[7].integer, -3);
  EXPECT_EQ(signature.arguments[8].real, 0.5);
  EXPECT_EQ(Parse({.call = "f(x, weight, out, tokens, hidden)"}).operation->spec().name, "rmsnorm");
  EXPECT_EQ(Parse({.call = "f(x, out, rows, cols)"}).operation->spec().name, "softmax");
}

TEST(Prototype, ReadsTheWholeGrammar) {
  const std::string text =
      "ns::f<32, 8>(x:f16:inout, saved[2*rows,cols/2]:i32, rows*(cols+1), stride(x,out), NULL)";
  EXPECT_EQ(Prototype::Parse(text).ToString(), text);
  const Term labels = ParseTerms("labels[t]:i64=0..v-1|-100", "--arg")[0];
  EXPECT_EQ(labels.range->highest.Evaluate({{"v", 7}}), 6);
  EXPECT_EQ(labels.range->extras[0].Evaluate({}), -100);
}

TEST(Prototype, AnErrorPointsAtItsPlace) {
  for (const auto& [text, column] : {std::pair{"x[t,2*]", 6},
                                     {"x[t,h", 1},
                                     {"x[t]:f33", 4},
                                     {"x[t]=0..", 8},
                                     {"x[t]y", 4},
                                     {"x[t]:i8:i8", 7},
                                     {"x,,y", 2}}) {
    EXPECT_REFUSED(ParseTerms(text, "--arg"),
                   std::string(text) + "\n  " + std::string(column, ' ') + "^");
  }
}

TEST(Prototype, AnyTextIsReadBackAsItIsPrintedOrElseRefused) {
  const std::vector<std::string> pieces{
      "x", "t", "2", "0.5", "[",     "]",       "(",   ")",
      ",", ":", "=", "..",  "|",     "%",       "<=",  "*",
      "/", "-", " ", "f16", "inout", "stride(", "[t]", "99999999999999999999"};
  Random random(1);
  int accepted = 0;
  for (int round = 0; round < 20000; ++round) {
    std::string text = "f(";
    for (int64_t i = random.Between(1, 7); i > 0; --i) text += random.Pick(pieces);
    std::optional<Prototype> parsed;
    try {
      parsed = Prototype::Parse(text + ")");
    } catch (const UsageError&) {
      continue;
    }
    ++accepted;
    EXPECT_EQ(Prototype::Parse(parsed->ToString()), *parsed) << text;
  }
  EXPECT_GT(accepted, 1000);
}

TEST(Signature, SizesInExpressionsAreSweptAndStridesArePaddedApart) {
  const Signature flat = Parse({.call = "softmax(x:inout, rows*cols)"});
  EXPECT_TRUE(flat.rule("cols").is_free());
  EXPECT_EQ(flat.base.output().Label(), "x");
  const Signature gemm = Parse({.call = "f(a, b, out, m, n, k, stride(a), stride(b,out))"});
  const Problem problem = gemm.At({{"m", 2}, {"n", 5}, {"k", 3}});
  EXPECT_EQ(gemm.RowStride(0, problem, false), 3);
  EXPECT_EQ(gemm.RowStride(0, problem, true), 3 + 8);
  EXPECT_EQ(gemm.RowStride(2, problem, true), 5 + 16);
}

TEST(Signature, TheFunctionsNameDecidesBetweenOperationsThatFitAlike) {
  const auto operation_of = [](const std::string& function) {
    return Parse({.call = function + "(x, weight, out, tokens, hidden)"}).operation->spec().name;
  };
  EXPECT_EQ(operation_of("LayerNorm_forward"), "layernorm");
  EXPECT_EQ(operation_of("norm"), "rmsnorm");
  EXPECT_EQ(operation_of("softmax_like"), "rmsnorm");
}

TEST(Signature, RefusalsNameTheWordAtFault) {
  const auto parse = [](const char* call, const char* shape = "") {
    return Parse({.call = call, .shape = shape});
  };
  EXPECT_REFUSED(parse("f(q, k, v, out"), "must look like");
  EXPECT_REFUSED(parse("f(q, k, out, seq, dim)"), "lacks v");
  EXPECT_REFUSED(parse("f(q, k, v, out, seq)"), "--shape dim=N");
  EXPECT_REFUSED(parse("f(q, k, v, out, seq, dim, length)"), "no 'length'");
  EXPECT_REFUSED(parse("f(q, k, v, out, seq%0, dim)"), "at least 1");
  EXPECT_REFUSED(parse("f(q, k, v, out, seq<9, dim)"), "a cap is written <=N");
  EXPECT_REFUSED(parse("f(q, k, v, out, seq=1.5, dim)"), "must be a whole number");
  EXPECT_REFUSED(parse("f(q, k, v, out, seq=true, dim)"), "cannot be true or false");
  EXPECT_REFUSED(parse("f(q, k, v, out, seq, dim, scale=true)"), "cannot take '=true'");
  EXPECT_REFUSED(parse("f(q, k, v, out, seq, dim, causal=2)"), "=0 or =1");
  EXPECT_REFUSED(parse("f(q=1, k, v, out, seq, dim)"), "'q' cannot take '=1'");
  EXPECT_REFUSED(parse("f(x:inout, out, rows, cols)"), "no result is left");
  EXPECT_REFUSED(parse("f(a:inout, b, m, n, k)"), "a cannot hold out");
  EXPECT_REFUSED(parse("f(x, out, rows*width)"), "no 'width'");
  EXPECT_REFUSED(parse("f(x, weight, out, tokens, hidden, stride(weight))"),
                 "no tensor weight with rows");
  EXPECT_REFUSED(parse("f(q, k, v, out, seq=4, dim)", "seq=5"), "two values");
  EXPECT_REFUSED(parse("f(q, k, v, out, seq%8<=7, dim)"), "no seq is a multiple of 8");
}

}  // namespace
}  // namespace heddle::ops
