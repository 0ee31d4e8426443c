#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "heddle/core/error.h"
#include "heddle/core/text.h"
#include "heddle/tensor/files.h"

namespace heddle {
namespace {

constexpr size_t kLongestHeader = 1 << 16;

// The text after 'key': in the header, which is a Python dict.
std::string_view ValueOf(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) throw UsageError(fmt::format("its header lacks '{}'", key));
  return Trim(header.substr(colon + 1));
}

}  // namespace

StoredTensor ParseNpy(std::string_view bytes, const std::shared_ptr<const void>& owner) {
  if (bytes.size() < 12 || !bytes.starts_with("\x93NUMPY"))
    throw UsageError("it is cut short, or is no .npy file");
  if (bytes[6] < 1 || bytes[6] > 3)
    throw UsageError(fmt::format("it has format version {}; 1 to 3 are known", int{bytes[6]}));
  const size_t start = bytes[6] == 1 ? 10 : 12;
  uint32_t length = 0;
  std::memcpy(&length, bytes.data() + 8, start - 8);
  if (length > kLongestHeader || length > bytes.size() - start)
    throw UsageError(fmt::format("its header of {} bytes is cut short or too long", length));
  const std::string_view header = bytes.substr(start, length);
  const std::string_view body = bytes.substr(start + length);

  // NumPy has no bf16; ml_dtypes saves it as two opaque bytes.
  static const std::map<std::string_view, DType> kTypes{
      {"f8", DType::kF64}, {"f4", DType::kF32}, {"f2", DType::kF16}, {"V2", DType::kBF16},
      {"i1", DType::kI8},  {"i2", DType::kI16}, {"i4", DType::kI32}, {"i8", DType::kI64},
      {"u1", DType::kU8},  {"u2", DType::kU16}, {"u4", DType::kU32}, {"u8", DType::kU64},
      {"b1", DType::kBool}};
  const std::string_view type = ValueOf(header, "descr");
  if (type.size() < 5 || type[0] != type[4] || !kTypes.contains(type.substr(2, 2))) {
    throw UsageError(fmt::format("its type {} is not a float of 16 to 64 bits, an integer or bool",
                                 Printable(Split(type, ",")[0].substr(0, 20))));
  }
  const std::string_view shape = ValueOf(header, "shape");
  if (!shape.starts_with('(') || !Contains(shape, ")"))
    throw UsageError("its header's shape is no tuple");
  StoredTensor tensor{.dtype = kTypes.at(type.substr(2, 2)),
                      .shape = ParseShape(shape.substr(0, shape.find(')') + 1)),
                      .byte_swapped = type[1] == '>',
                      .data = {owner, reinterpret_cast<const std::byte*>(body.data())}};
  tensor.strides = ContiguousStrides(tensor.shape);
  if (ValueOf(header, "fortran_order").starts_with("True")) {
    tensor.strides = ContiguousStrides(Shape(tensor.shape.rbegin(), tensor.shape.rend()));
    std::reverse(tensor.strides.begin(), tensor.strides.end());
  }
  const int64_t needed = NumElements(tensor.shape) * SizeOf(tensor.dtype);
  if (needed != std::ssize(body)) {
    throw UsageError(fmt::format("it is {}: {}{} takes {} bytes, and {} follow the header",
                                 needed > std::ssize(body) ? "cut short" : "too long",
                                 Name(tensor.dtype), FormatShape(tensor.shape), needed,
                                 body.size()));
  }
  return tensor;
}

}  // namespace heddle
