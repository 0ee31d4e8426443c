#include "heddle/tensor/encodings.h"

#include <cmath>
#include <cstring>
#include <map>

namespace heddle {
namespace {

// Narrow numbers are packed from the lowest bit up.
unsigned BitsAt(const std::byte* data, int64_t index, int count) {
  unsigned bits = 0;
  for (int bit = 0; bit < count; ++bit) {
    const int64_t at = index * count + bit;
    bits |= (std::to_integer<unsigned>(data[at / 8]) >> (at % 8) & 1) << bit;
  }
  return bits;
}

// None of these has an infinity. In those of 8 bits, the pattern of minus zero is NaN.
template <int kExponentBits, int kMantissaBits, int kBias>
double DecodeSmallFloat(const std::byte* data, int64_t index) {
  constexpr int kBits = 1 + kExponentBits + kMantissaBits;
  constexpr unsigned kSign = 1U << (kBits - 1);
  constexpr unsigned kOne = 1U << kMantissaBits;
  const unsigned bits = BitsAt(data, index, kBits);
  if (kBits == 8 && bits == kSign) return NAN;
  const auto exponent = static_cast<int>((bits & ~kSign) / kOne);
  const double size = std::ldexp(bits % kOne + (exponent > 0 ? kOne : 0),
                                 std::max(exponent, 1) - kBias - kMantissaBits);
  return (bits & kSign) != 0 ? -size : size;
}

double DecodePowerOfTwo(const std::byte* data, int64_t index) {
  const int bits = std::to_integer<int>(data[index]);
  return bits == 255 ? NAN : std::ldexp(1.0, bits - 127);
}

double DecodeLongDouble(const std::byte* data, int64_t index) {
  long double value = 0;
  std::memcpy(&value, data + index * sizeof(value), sizeof(value));
  return static_cast<double>(value);
}

}  // namespace

const Encoding* FindEncoding(std::string_view name) {
  static constexpr Encoding kE4M3Fnuz{8, DType::kF32, DecodeSmallFloat<4, 3, 8>};
  static constexpr Encoding kE5M2Fnuz{8, DType::kF32, DecodeSmallFloat<5, 2, 16>};
  static constexpr Encoding kE8M0{8, DType::kF32, DecodePowerOfTwo};
  static const std::map<std::string_view, Encoding> kEncodings{
      {"f8_e4m3fnuz", kE4M3Fnuz},
      {"float8_e4m3fnuz", kE4M3Fnuz},
      {"f8_e5m2fnuz", kE5M2Fnuz},
      {"float8_e5m2fnuz", kE5M2Fnuz},
      {"f8_e8m0", kE8M0},
      {"float8_e8m0fnu", kE8M0},
      {"f6_e2m3", {6, DType::kF32, DecodeSmallFloat<2, 3, 1>}},
      {"f6_e3m2", {6, DType::kF32, DecodeSmallFloat<3, 2, 3>}},
      {"f4", {4, DType::kF32, DecodeSmallFloat<2, 1, 1>}},
      {"longdouble", {8 * sizeof(long double), DType::kF64, DecodeLongDouble}}};
  const auto found = kEncodings.find(name);
  return found == kEncodings.end() ? nullptr : &found->second;
}

}  // namespace heddle
