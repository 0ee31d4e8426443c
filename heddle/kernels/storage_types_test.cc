#include <cmath>

#include "heddle/kernels/copy.h"
#include "heddle/kernels/elementwise.h"
#include "heddle/kernels/matmul.h"
#include "heddle/kernels/reduce.h"
#include "heddle/testing/testing.h"

namespace heddle {
namespace {

using testing::Iota;
using Values = std::vector<double>;

constexpr std::array kFloat8Types{DType::kE4M3, DType::kE5M2};
constexpr int kSign = 0x80;

int LargestCode(DType dtype) { return dtype == DType::kE4M3 ? 0x7e : 0x7b; }

// Straight from the standard's definition.
double Decoded(DType dtype, int code) {
  const int fraction_bits = dtype == DType::kE4M3 ? 3 : 2;
  const int bias = dtype == DType::kE4M3 ? 7 : 15;
  const double sign = code >= kSign ? -1 : 1;
  code %= kSign;
  if (dtype == DType::kE5M2 && code == 0x7c) return sign * HUGE_VAL;
  if (code > LargestCode(dtype)) return NAN;
  const int exponent = code >> fraction_bits;
  const double fraction = std::ldexp(code % (1 << fraction_bits), -fraction_bits);
  if (exponent == 0) return sign * std::ldexp(fraction, 1 - bias);
  return sign * std::ldexp(1 + fraction, exponent - bias);
}

// The bytes that `values` become, when they are cast from the type `from`.
Values Encoded(const LogicalGpu& gpu, const Values& values, DType from, DType to) {
  return ToValues(
      Cast(FromValues(gpu, {std::ssize(values)}, from, values), to).Reinterpret(DType::kU8));
}

HEDDLE_TEST_ON_EACH_DEVICE(StorageTypes);

TEST_P(StorageTypes, EveryFloat8IsDecoded) {
  for (const DType dtype : kFloat8Types) {
    for (const DType wide : {DType::kF64, DType::kF32, DType::kF16, DType::kBF16}) {
      const Values values = ToValues(Cast(Iota(gpu(), {256}, DType::kU8).Reinterpret(dtype), wide));
      for (int code = 0; code < 256; ++code) {
        const double wanted = Decoded(dtype, code);
        const bool is_same =
            values[code] == wanted && std::signbit(values[code]) == std::signbit(wanted);
        EXPECT_TRUE(std::isnan(wanted) ? std::isnan(values[code]) : is_same)
            << Name(dtype) << " " << code << " as " << Name(wide) << " is " << values[code];
      }
    }
  }
}

TEST_P(StorageTypes, Float8RoundsToNearestAndTiesToEven) {
  for (const DType dtype : kFloat8Types) {
    // The nudge of f64 would be lost by rounding to f32 first.
    for (const auto& [from, nudge] : {std::pair{DType::kF32, 0x1p-23}, {DType::kF64, 0x1p-52}}) {
      Values values;
      Values codes;
      const auto expect = [&](double value, int code) {
        values.insert(values.end(), {value, -value});
        codes.insert(codes.end(), {1.0 * code, 1.0 * (code + kSign)});
      };
      for (int code = 0; code < LargestCode(dtype); ++code) {
        const double tie = (Decoded(dtype, code) + Decoded(dtype, code + 1)) / 2;
        expect(Decoded(dtype, code), code);
        expect(tie * (1 - nudge), code);
        expect(tie, code + code % 2);
        expect(tie * (1 + nudge), code + 1);
      }
      expect(1e-40, 0);
      EXPECT_EQ(Encoded(gpu(), values, from, dtype), codes) << Name(dtype) << " " << Name(from);
    }
  }
}

TEST_P(StorageTypes, Float8SaturatesAndKeepsNan) {
  for (const DType from : {DType::kF32, DType::kF64}) {
    EXPECT_EQ(Encoded(gpu(), {448, 465, 480, -3e38, HUGE_VAL, -HUGE_VAL, NAN}, from, DType::kE4M3),
              (Values{0x7e, 0x7e, 0x7e, 0xfe, 0x7e, 0xfe, 0x7f}));
    EXPECT_EQ(Encoded(gpu(), {57344, 61440, -3e38, HUGE_VAL, -HUGE_VAL, NAN}, from, DType::kE5M2),
              (Values{0x7b, 0x7b, 0xfb, 0x7c, 0xfc, 0x7f}));
  }
  EXPECT_EQ(Encoded(gpu(), {1e300}, DType::kF64, DType::kE5M2), Values{0x7b});
  EXPECT_EQ(Encoded(gpu(), {1000, -1}, DType::kI32, DType::kE4M3), (Values{0x7e, 0xb8}));
}

TEST_P(StorageTypes, UnsignedTypesKeepTheirTopBit) {
  for (const DType dtype : {DType::kU16, DType::kU32, DType::kU64}) {
    const double top = std::ldexp(1, 8 * static_cast<int>(SizeOf(dtype)) - 1);
    const Tensor wide = FromValues(gpu(), {4}, DType::kF64, Values{top, 1e30, -5, NAN});
    EXPECT_EQ(ToValues(Cast(wide, dtype)), (Values{top, 2 * top - 1, 0, 0})) << Name(dtype);
    EXPECT_EQ(ToValues(Cast(Cast(wide, dtype), DType::kF32))[0], top);
    EXPECT_EQ(ToValues(Cast(Full(gpu(), {1}, DType::kI64, -1), dtype)), Values{2 * top - 1});
  }
}

TEST_P(StorageTypes, TheyAreCopiedAndMappedButNotReduced) {
  for (const DType dtype : {DType::kE4M3, DType::kE5M2, DType::kU16, DType::kU32, DType::kU64}) {
    const Tensor x = Iota(gpu(), {2, 2}, dtype);
    EXPECT_EQ(ToValues(Contiguous(x.Transpose(0, 1))), (Values{0, 2, 1, 3})) << Name(dtype);
    EXPECT_EQ(ToValues(x - Full(gpu(), {1}, DType::kI8, 1)), (Values{-1, 0, 1, 2}));
    // As long as a packet, which other floats would move whole.
    const Tensor twos = Full(gpu(), {16}, dtype, 2);
    EXPECT_EQ(ToValues(twos + twos), Values(16, 4));
    EXPECT_REFUSED(Reduce(ReduceOp::kSum, x), "only for storage");
    EXPECT_REFUSED(Matmul(x, x), std::string(Name(dtype)));
  }
  EXPECT_REFUSED(Map(BinaryOp::kMax, Iota(gpu(), {2}, DType::kU64), 1), "do not take u64");
}

TEST(StorageTypeNames, Float8HasManySpellings) {
  for (const char* name : {"e4m3", "e4m3fn", "f8e4m3", "f8_e4m3", "fp8_e4m3", "float8_e4m3fn"})
    EXPECT_EQ(ParseDType(name), DType::kE4M3) << name;
  EXPECT_EQ(ParseDType("float8_e5m2"), DType::kE5M2);
  EXPECT_EQ(ParseDType("uint32"), DType::kU32);
  // AMD's variants have another bias.
  for (const char* name : {"fp8", "float8_e4m3fnuz", "f8f32"})
    EXPECT_REFUSED(ParseDType(name), "unknown type");
}

}  // namespace
}  // namespace heddle
