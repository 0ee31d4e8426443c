#include "heddle/check/call.h"

#include "heddle/testing/testing.h"

namespace heddle::check {
namespace {

using ::testing::ElementsAre;

TEST(Call, TheOrderOfTheSizesGivesTheLayout) {
  const Call named = ParseCall(
      {.call = "mha_kernel(q, k, v, out, batch=1, heads=2048, seq=16, dim=256)", .dtype = "f16"});
  EXPECT_EQ(named.symbol, "mha_kernel");
  EXPECT_EQ(named.rule("heads").built_in, 2048);
  EXPECT_EQ(named.rule("causal").built_in, 0);
  EXPECT_THAT(named.layouts[1], ElementsAre(0, 2, 1, 3));
  EXPECT_THAT(
      ParseCall({.call = "f(q, k, v, out)", .shape = "heads=2,batch=1,seq=6,dim=8"}).layouts[3],
      ElementsAre(2, 0, 1, 3));
  const Call weights = ParseCall({.op = "gatemlp", .layout = "w_gate=inter,hidden"});
  EXPECT_THAT(weights.layouts[1], ElementsAre(1, 0));
  EXPECT_THAT(weights.layouts[2], ElementsAre(0, 1));
}

TEST(Call, RolesImplyTheOperationAndRulesBindTheSweep) {
  const Call call = ParseCall(
      {.call = "f(x, w_gate, w_up, out:f32, tokens%64, hidden<=40, inter, -3, 0.5f, stream)",
       .dtype = "bf16"});
  EXPECT_EQ(call.operation->spec().name, "gatemlp");
  EXPECT_THAT(call.base.output().dims, ElementsAre("tokens", "inter"));
  EXPECT_EQ(call.base.output().dtype, DType::kF32);
  EXPECT_EQ(call.base.roles[0].dtype, DType::kBF16);
  EXPECT_EQ(call.rule("tokens").Nearest(65), 128);
  EXPECT_EQ(call.rule("hidden").Nearest(65), 40);
  EXPECT_EQ(call.arguments[7].integer, -3);
  EXPECT_EQ(call.arguments[8].real, 0.5);
  EXPECT_EQ(ParseCall({.call = "f(x, weight, out, tokens, hidden)"}).operation->spec().name,
            "rmsnorm");
  EXPECT_EQ(ParseCall({.call = "f(x, out, rows, cols)"}).operation->spec().name, "softmax");
}

TEST(Call, RefusalsNameTheWordAtFault) {
  const auto parse = [](const char* call, const char* shape = "") {
    return ParseCall({.call = call, .shape = shape});
  };
  EXPECT_REFUSED(parse("f(q, k, v, out"), "must look like");
  EXPECT_REFUSED(parse("f(q, k, out, seq, dim)"), "lacks v");
  EXPECT_REFUSED(parse("f(q, k, v, out, seq)"), "--shape dim=N");
  EXPECT_REFUSED(parse("f(q, k, v, out, seq, dim, length)"), "no 'length'");
  EXPECT_REFUSED(parse("f(q, k, v, out, seq%0, dim)"), "at least 1");
  EXPECT_REFUSED(parse("f(q, k, v, out, seq<9, dim)"), "cannot read 'seq<9'");
  EXPECT_REFUSED(parse("f(q=1, k, v, out, seq, dim)"), "'q' cannot take '=1'");
  EXPECT_REFUSED(parse("f(q, k, v, out, seq=4, dim)", "seq=5"), "two values");
  EXPECT_REFUSED(parse("f(q, k, v, out, seq%8<=7, dim)"), "no seq is a multiple of 8");
}

}  // namespace
}  // namespace heddle::check
