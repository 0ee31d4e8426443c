#include <fmt/format.h>

#include "heddle/core/files.h"
#include "heddle/core/text.h"
#include "heddle/kernels/copy.h"
#include "heddle/kernels/elementwise.h"
#include "heddle/tensor/files.h"
#include "heddle/testing/program.h"

namespace heddle::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

std::string Npy(const std::string& type, const std::string& shape, const std::string& body,
                const char* fortran = "False") {
  const std::string header =
      fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': {}, }}\n", type, fortran, shape);
  return std::string("\x93NUMPY\1\0", 8) + static_cast<char>(header.size()) + '\0' + header + body;
}

Tensor Noise(const Shape& shape, uint64_t seed = 1) {
  return RandomNormal(LogicalGpu::Host(), shape, DType::kF32, seed);
}
Tensor Copied(const Tensor& x) { return Clone(x, LogicalGpu::Host()); }

class DiffCommand : public ::testing::Test {
 protected:
  JsonRun Diff(const std::string& actual, const std::string& expected, const char* extension,
               std::vector<std::string> flags = {}) {
    WriteFile(folder_ / (std::string("a") + extension), actual);
    WriteFile(folder_ / (std::string("e") + extension), expected);
    flags.insert(flags.begin(),
                 {"diff", std::string("a") + extension, std::string("e") + extension});
    return RunForJson(flags, folder_.path());
  }
  JsonRun Diff(const Tensor& actual, const Tensor& expected,
               const std::vector<std::string>& flags = {}) {
    return Diff(ToSafetensors({{"x", Copied(actual)}}), ToSafetensors({{"y", Copied(expected)}}),
                ".safetensors", flags);
  }

  ScratchFolder folder_;
};

TEST_F(DiffCommand, LocatesABadBlockAndFollowsTheCoarserType) {
  const Tensor expected = Noise({2, 700, 12, 64});
  const Tensor actual = Cast(expected, DType::kBF16);
  EXPECT_EQ(Diff(actual, expected).status, 0);
  EXPECT_EQ(Diff(Cast(actual, DType::kF32), expected).status, 1);
  EXPECT_EQ(Diff(Cast(actual, DType::kF32), expected, {"--dtype", "bf16"}).status, 0);
  EXPECT_EQ(Diff(actual, expected, {"--atol", "1e-6"}).status, 1);
  Fill(actual.Slice({1, 640, 3, 0}, {1, 60, 2, 64}), NAN);
  EXPECT_EQ(
      Diff(actual, expected).json["findings"][0]["bad"].dump(),
      R"({"batch":[[1,1]],"dim":[[0,63]],"head":[[3,4]],"rank":[[0,0]],"token":[[640,699]]})");
}

TEST_F(DiffCommand, RecognisesPatterns) {
  const Tensor e = Noise({96, 96});
  const auto expect = [&](const Tensor& actual, const Tensor& expected, const char* cause,
                          const char* words) {
    JsonRun run = Diff(actual, expected);
    EXPECT_EQ(run.json["findings"][0]["cause"], cause) << run.text;
    EXPECT_THAT(run.text, HasSubstr(words));
  };
  expect(e * 4, e, "wrong_scale", "4 x the expected");
  expect(e + 0.5, e, "constant_added", "plus 0.5");
  expect(e.Transpose(0, 1), e, "wrong_stride", "[dim, token]");
  expect(e.Slice(0, 0, 50).Transpose(0, 1), e.Slice(0, 0, 50), "wrong_stride", "[dim, token]");
  expect(e.Slice(0, 2, 90), e.Slice(0, 0, 90), "wrong_offset",
         "token i holds what belongs at i + 2");
  const Tensor swapped = Copied(e);
  Copy(e.Select(0, 7), swapped.Select(0, 3));
  Copy(e.Select(0, 3), swapped.Select(0, 7));
  expect(swapped, e, "permuted", "3 holds 7, 7 holds 3");
  const Tensor three = e + Noise(e.shape(), 2) + Noise(e.shape(), 3);
  expect(three, three + Noise(e.shape(), 4), "partial_reduction", "lacks one of about 4");
  expect(Noise(e.shape(), 5), e, "unknown", "no known pattern");
  expect(e + Noise(e.shape(), 5) * 0.3, e, "unknown", "no known pattern");
}

TEST_F(DiffCommand, ByteOrderAndFortranOrderReadLikePlainFiles) {
  const std::string plain = Npy("<i2", "(2, 3)", std::string("\1\0\2\0\3\0\4\0\5\0\6\0", 12));
  EXPECT_EQ(
      Diff(Npy(">i2", "(2, 3)", std::string("\0\1\0\4\0\2\0\5\0\3\0\6", 12), "True"), plain, ".npy")
          .status,
      0);
  EXPECT_EQ(Diff(Npy("|u1", "(2, 3)", "\1\2\3\4\5\7"), plain, ".npy")
                .json["findings"][0]["worst"]["actual"],
            7);
  const Tensor large = Full(LogicalGpu::Host(), {}, DType::kI64, 0x1p60);
  EXPECT_EQ(Diff(large + 1, large).status, 1);
}

TEST_F(DiffCommand, NamesTheFirstTensorThatDivergesAndKeepsItsNameText) {
  const Tensor x = Noise({8, 8});
  const auto file = [&](double factor) {
    return ToSafetensors(
        {{"layers.10", x * factor}, {"layers.2<script>", x * factor}, {"layers.1", x}});
  };
  JsonRun run = Diff(file(2), file(1), ".safetensors", {"--html", "page.html"});
  EXPECT_EQ(run.json["findings"][0]["tensor"], "layers.2<script>");
  EXPECT_THAT(
      ReadFile(folder_ / "page.html"),
      AllOf(HasSubstr("layers.2&#60;script&#62;"), Not(HasSubstr("<script>")), HasSubstr("<rect")));
}

TEST_F(DiffCommand, BadFilesAreRefused) {
  const auto expect = [&](const std::string& bytes, const char* extension, const char* cause) {
    const JsonRun run = Diff(bytes, bytes, extension);
    EXPECT_EQ(run.status, 2);
    EXPECT_THAT(run.text, HasSubstr(cause));
  };
  const auto safetensors = [](const std::string& header) {
    const uint64_t size = header.size();
    return std::string(reinterpret_cast<const char*>(&size), 8) + header;
  };
  const std::string good = ToSafetensors({{"x", Noise({4})}});
  expect("", ".npy", "empty");
  expect(Npy("<f4", "(3,)", "abcd"), ".npy", "cut short");
  expect(Npy("<f4", "(99999999999, 99999999999)", ""), ".npy", "overflows");
  expect(Npy("|O", "(1,)", "pickle"), ".npy", "its type");
  expect(good, ".npy", "named .npy");
  expect(Npy("<f4", "()", "abcd"), ".safetensors", "is a .npy file");
  expect(good.substr(0, good.size() - 1), ".safetensors", "cut short");
  expect(std::string(8, '\xff') + "{}", ".safetensors", "too long");
  expect(safetensors(R"({"x":{"dtype":"F32","shape":[4],"data_offsets":[0,8]}})"), ".safetensors",
         "takes 16 bytes");
  expect(safetensors(R"({"x":{"dtype":"F32","shape":[-1],"data_offsets":[0,0]}})"), ".safetensors",
         "no list of sizes");
  expect(safetensors("{\"x\":" + std::string(100000, '[')), ".safetensors", "nested too deeply");
}

}  // namespace
}  // namespace heddle::testing
