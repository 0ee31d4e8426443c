#include "heddle/ops/signature.h"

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
  EXPECT_REFUSED(parse("f(q, k, v, out, seq<9, dim)"), "cannot read 'seq<9'");
  EXPECT_REFUSED(parse("f(q, k, v, out, seq=1.5, dim)"), "must be a whole number");
  EXPECT_REFUSED(parse("f(q, k, v, out, seq=true, dim)"), "cannot be true or false");
  EXPECT_REFUSED(parse("f(q, k, v, out, seq, dim, scale=true)"), "cannot take '=true'");
  EXPECT_REFUSED(parse("f(q, k, v, out, seq, dim, causal=2)"), "=0 or =1");
  EXPECT_REFUSED(parse("f(q=1, k, v, out, seq, dim)"), "'q' cannot take '=1'");
  EXPECT_REFUSED(parse("f(q, k, v, out, seq=4, dim)", "seq=5"), "two values");
  EXPECT_REFUSED(parse("f(q, k, v, out, seq%8<=7, dim)"), "no seq is a multiple of 8");
}

}  // namespace
}  // namespace heddle::ops
