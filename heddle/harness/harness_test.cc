#include "heddle/harness/elf_file.h"
#include "heddle/harness/generated_code.h"
#include "heddle/harness/infer_call.h"
#include "heddle/harness/protocol.h"
#include "heddle/ops/registry.h"
#include "heddle/testing/testing.h"

namespace heddle::harness {
namespace {

TEST(KernelFile, IsKnownByItsName) {
  const KernelFile python = KernelFile::Parse("a.py:b/flash.py:Model.forward");
  EXPECT_EQ(python.path, "a.py:b/flash.py");
  EXPECT_EQ(python.function, "Model.forward");
  EXPECT_EQ(python.ToString(), "a.py:b/flash.py:Model.forward");
  EXPECT_EQ(KernelFile::Parse("flash.py").kind, KernelFile::Kind::kPython);
  EXPECT_EQ(KernelFile::Parse("libflash.so.2").kind, KernelFile::Kind::kSharedLibrary);
  EXPECT_EQ(KernelFile::Parse("my.so.d/flash.cu").kind, KernelFile::Kind::kSource);
}

TEST(Prelude, IncludesIntrinsicsOnlyForX86) {
  const ScratchFolder folder;
  WriteFile(folder / "prelude.c", Prelude("kernel.c", "void naive_mm(void) {}", DeviceKind::kCpu));
  // This lists the headers without looking for them, so the macros alone decide.
  const auto headers_for = [&](const char* target) {
    return RunCommand({.argv = {"cc", "-M", "-MG", "-nostdinc", "-I", folder.path(), "-undef",
                                target, folder / "prelude.c"}},
                      Deadline::After(60))
        .output;
  };
  EXPECT_THAT(headers_for("-D__x86_64__"), ::testing::HasSubstr("immintrin.h"));
  EXPECT_THAT(headers_for("-D__aarch64__"), ::testing::Not(::testing::HasSubstr("immintrin.h")));
}

TEST(Protocol, CarriesBytesThatAreNoTextAndDropsWhatIsNoObject) {
  const auto [ours, theirs] = Channel::Pair();
  const std::string path("caf\xe9\0.so", 8);
  SendJson(ours, {{"file", BytesAsJson(path)}});
  EXPECT_EQ(BytesFromJson(ReceiveJson(theirs)->json.at("file")), path);
  for (const std::string garbage : {"[1]", "{\"status\":", ""}) {
    ours.Send({garbage});
    EXPECT_FALSE(ReceiveJson(theirs)) << garbage;
  }
}

TEST(Protocol, ARunListsTheArgumentsInTheKernelsOwnOrderAndLayout) {
  const ops::Signature signature = ops::MakeSignature(
      {.call = ops::Prototype::Parse("f(out, 7, hidden, eps:f64=0.5, x:f16, weight, tokens)"),
       .layouts = ops::ParseDimOrders("x=hidden,tokens")});
  const ops::Problem problem = signature.At({{"tokens", 3}, {"hidden", 5}});
  const Arena arena(signature, problem, {});
  const Json arguments = RunRequest(signature, problem, arena, {}).at("arguments");
  EXPECT_EQ(arguments[0]["offset"], arena.OffsetOf("out"));
  EXPECT_EQ(arguments[1]["value"], 7);
  EXPECT_EQ(arguments[2]["value"], 5);
  EXPECT_EQ(arguments[3].dump(), R"({"kind":"real","dtype":"f64","value":0.5,"name":"eps"})");
  EXPECT_EQ(arguments[4]["shape"].dump(), "[5,3]");
  EXPECT_EQ(arguments[4]["dtype"], "f16");
}

TEST(ElfFile, ReadsTablesAndNotMereText) {
  const ScratchFolder folder;
  const auto compile = [&](const std::string& source) {
    WriteFile(folder / "kernel.cc", source);
    const CommandResult result =
        RunCommand({.argv = {"c++", "-shared", "-fPIC", "kernel.cc", "-o", "kernel.so"},
                    .folder = folder.path()},
                   Deadline::After(120));
    EXPECT_TRUE(result.status.ok()) << result.output;
    return ElfFile::Read(folder / "kernel.so");
  };
  const ElfFile plain = compile(
      R"(const char* note = "pthread_create .nv_fatbin libcudart.so"; void mha(float*) {})");
  EXPECT_FALSE(plain.StartsThreads());
  EXPECT_FALSE(plain.UsesCuda());
  EXPECT_TRUE(plain.HasMangled("mha"));
  EXPECT_FALSE(plain.HasMangled("ha"));
  const ElfFile threaded =
      compile(R"(extern "C" int pthread_create(); int f() { return pthread_create(); }
      __attribute__((section(".nv_fatbin"))) int code = 1;)");
  EXPECT_TRUE(threaded.StartsThreads());
  EXPECT_TRUE(threaded.UsesCuda());

  const std::string whole = ReadFile(folder / "kernel.so");
  for (const std::string& bytes :
       {std::string(), std::string(4096, 'x'), whole.substr(0, whole.size() - 1)}) {
    WriteFile(folder / "broken.so", bytes);
    EXPECT_REFUSED(ElfFile::Read(folder / "broken.so"), "not a whole 64-bit ELF");
  }
  EXPECT_REFUSED(ElfFile::Read(folder / "none.so"), "No such file");
}

TEST(InferCall, ReadsParametersByTheOperationsOwnAliases) {
  const ScratchFolder folder;
  const auto infer = [&](const std::string& parameters) {
    WriteFile(folder / "kernel.c", "void f(" + parameters + ") {}");
    ops::SignatureOptions options;
    InferCall(KernelFile::Parse(folder / "kernel.c"), options, Progress::Silent());
    return options.call->ToString() + " in " +
           options.precision.value_or(compare::Precision()).ToString();
  };
  EXPECT_EQ(infer("float* Q, float* key, float* V_ptr, float* O, int B, int n_heads, int T, int D"),
            "f(q, k, v, out, batch, heads, seq, dim<=128) in f32");
  EXPECT_EQ(infer("half* y, half* inp, float* gamma, int rows, int cols, double epsilon"),
            "f(out, x, weight:f32, tokens, hidden, eps:f64) in f16");
  EXPECT_REFUSED(infer("float* p, float* r, int s"), "cannot tell what");
}

}  // namespace
}  // namespace heddle::harness
