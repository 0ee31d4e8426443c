#include "heddle/tensor/files.h"

#include <fmt/format.h>

#include "heddle/testing/testing.h"

namespace heddle {
namespace {

using ::testing::ElementsAre;
using std::literals::operator""s;

std::string Npy(const char* type, const char* shape, const std::string& body,
                bool fortran = false) {
  const std::string header = fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': {}, }}\n",
                                         type, fortran ? "True" : "False", shape);
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + body;
}

std::string Safetensors(const std::string& header, const std::string& body) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header + body;
}

template <typename T>
std::vector<T> Elements(const Tensor& contiguous) {
  return {contiguous.data<T>(), contiguous.data<T>() + contiguous.numel()};
}

Tensor LoadNpy(const std::string& file) { return ParseNpy(file, nullptr).Load(); }

TEST(NpyFiles, ShapesAndTypesAreRead) {
  EXPECT_EQ(LoadNpy(Npy("|u1", "(2, 3)", "abcdef")).Describe(), "u8[2, 3]");
  EXPECT_EQ(LoadNpy(Npy("<u2", "(1,)", "ab")).Describe(), "u16[1]");
  EXPECT_EQ(LoadNpy(Npy("<u4", "(1,)", "abcd")).Describe(), "u32[1]");
  EXPECT_EQ(LoadNpy(Npy("<u8", "(1,)", "abcdefgh")).Describe(), "u64[1]");
  EXPECT_EQ(LoadNpy(Npy("<V2", "(1,)", "ab")).Describe(), "bf16[1]");
  EXPECT_EQ(LoadNpy(Npy("<f4", "()", "abcd")).Describe(), "f32[]");
  EXPECT_EQ(LoadNpy(Npy("<f8", "(0, 7)", "")).Describe(), "f64[0, 7]");
}

TEST(NpyFiles, LoadingUndoesByteOrderAndFortranOrder) {
  const Tensor x = LoadNpy(Npy(">i2", "(2, 3)", "\0\1\0\4\0\2\0\5\0\3\0\6"s, /*fortran=*/true));
  EXPECT_THAT(Elements<int16_t>(x), ElementsAre(1, 2, 3, 4, 5, 6));
}

TEST(NpyFiles, AnyByteButZeroIsTrue) {
  EXPECT_THAT(Elements<uint8_t>(LoadNpy(Npy("|b1", "(3,)", "\0\1\7"s))), ElementsAre(0, 1, 1));
}

TEST(NpyFiles, ABoxCanBeLoadedAlone) {
  const std::string file = Npy("|u1", "(3, 3)", "abcdefghi");
  EXPECT_THAT(Elements<char>(ParseNpy(file, nullptr).Load({1, 1}, {2, 2})),
              ElementsAre('e', 'f', 'h', 'i'));
}

TEST(NpyFiles, DamageIsNamed) {
  EXPECT_REFUSED(LoadNpy(Npy("<f4", "(2,)", "abcd")), "cut short");
  EXPECT_REFUSED(LoadNpy(Npy("|u1", "(2,)", "abc")), "too long");
  EXPECT_REFUSED(LoadNpy(Npy("<U2", "()", "abcdefgh")), "its type '<U2'");
  EXPECT_REFUSED(LoadNpy(Npy("|u1", "2", "ab")), "no tuple");
  const std::string whole = Npy("|u1", "(2,)", "ab");
  for (size_t length = 0; length < whole.size(); ++length)
    EXPECT_REFUSED(LoadNpy(whole.substr(0, length)), "cut short") << length;
}

TEST(SafetensorsFiles, WhatIsWrittenReadsBack) {
  std::vector<int32_t> values{1, -2, 3, 4, 5, 6};
  const Tensor x = Tensor::Borrow(LogicalGpu::Host(), values.data(), {2, 3}, DType::kI32);
  std::vector<int64_t> offsets;
  const std::string file = ToSafetensors({{"empty", Tensor()}, {"x", x}}, &offsets);
  const std::vector<StoredTensor> stored = ParseSafetensors(file, nullptr);
  ASSERT_EQ(stored.size(), 2U);
  EXPECT_EQ(stored[0].Load().Describe(), "f32[0]");
  EXPECT_EQ(stored[1].name, "x");
  EXPECT_EQ(stored[1].shape, x.shape());
  EXPECT_EQ(Elements<int32_t>(stored[1].Load()), values);
  EXPECT_EQ(offsets[1], std::ssize(file) - x.bytes());
}

TEST(SafetensorsFiles, StorageTypesHaveTheFormatsOwnNames) {
  uint64_t bits = 0;
  for (const auto& [dtype, name] : {std::pair{DType::kE4M3, R"("F8_E4M3")"},
                                    {DType::kE5M2, R"("F8_E5M2")"},
                                    {DType::kU16, R"("U16")"},
                                    {DType::kU64, R"("U64")"}}) {
    const std::string file =
        ToSafetensors({{"x", Tensor::Borrow(LogicalGpu::Host(), &bits, {1}, dtype)}});
    EXPECT_NE(file.find(name), std::string::npos) << name;
    EXPECT_EQ(ParseSafetensors(file, nullptr)[0].dtype, dtype);
  }
}

TEST(SafetensorsFiles, DamageIsNamed) {
  const auto parse = [](const std::string& entry, const std::string& body) {
    return ParseSafetensors(Safetensors(R"({"w":)" + entry + "}", body), nullptr);
  };
  EXPECT_REFUSED(parse(R"({"dtype":"U8","shape":[4],"data_offsets":[0,4]})", "abc"),
                 "tensor 'w': the file is cut short");
  EXPECT_REFUSED(parse(R"({"dtype":"U8","shape":[4],"data_offsets":[0,3]})", "abc"),
                 "takes 4 bytes");
  EXPECT_REFUSED(parse(R"({"dtype":"U8","shape":[-1],"data_offsets":[0,0]})", ""),
                 "no list of sizes");
  EXPECT_REFUSED(parse(R"({"shape":[]})", ""), "no dtype");
  EXPECT_REFUSED(parse("{", ""), "not valid JSON");
}

TEST(SafetensorsFiles, NarrowAndComplexTypesAreWidened) {
  const auto load = [](const std::string& type, int count, const std::string& body) {
    const std::string entry =
        fmt::format(R"("dtype":"{}","shape":[{}],"data_offsets":[0,{}])", type, count, body.size());
    const std::string file = Safetensors(R"({"w":{)" + entry + "}}", body);
    return Elements<float>(ParseSafetensors(file, nullptr)[0].Load());
  };
  EXPECT_THAT(load("F4", 4, "\x71\xa2"), ElementsAre(0.5, 6, 1, -1));
  EXPECT_THAT(load("F6_E2M3", 4, "\xc1\x87\xa0"), ElementsAre(0.125, 7.5, 1, -1));
  EXPECT_THAT(load("F6_E3M2", 4, "\xc1\xc7\xb0"), ElementsAre(0.0625, 28, 1, -1));
  EXPECT_THAT(load("F8_E8M0", 2, "\x7f\x82"), ElementsAre(1, 8));
  EXPECT_THAT(load("F8_E4M3FNUZ", 2, "\x7f\xc0"), ElementsAre(240, -1));
  EXPECT_THAT(load("C64", 1, "\0\0\x80\x3f\0\0\0\x40"s), ElementsAre(1, 2));
}

TEST(TensorFiles, OtherKindsOfFileAreNamed) {
  const ScratchFolder folder;
  const auto read = [&](const char* name, const std::string& bytes) {
    WriteFile(folder / name, bytes);
    return ReadTensors(MappedFile(folder / name));
  };
  EXPECT_REFUSED(read("x.npz", "PK\3\4"), "zip archive");
  EXPECT_REFUSED(read("x.safetensors", "version https://git-lfs"), "Git LFS pointer");
  EXPECT_REFUSED(read("x.safetensors", Npy("|u1", "()", "a")), "is a .npy file");
  EXPECT_REFUSED(read("x.npy", ""), "empty");
}

}  // namespace
}  // namespace heddle
