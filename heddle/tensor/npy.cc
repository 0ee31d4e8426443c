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
  static const std::map<std::string_view, std::string_view> kTypes{
      {"f8", "f64"},       {"f4", "f32"},         {"f2", "f16"},         {"V2", "bf16"},
      {"i1", "i8"},        {"i2", "i16"},         {"i4", "i32"},         {"i8", "i64"},
      {"u1", "u8"},        {"u2", "u16"},         {"u4", "u32"},         {"u8", "u64"},
      {"c8", "complex64"}, {"c16", "complex128"}, {"f16", "longdouble"}, {"c32", "clongdouble"},
      {"b1", "bool"}};
  const std::string_view type = ValueOf(header, "descr");
  const auto known = kTypes.find(type.size() < 5 ? "" : type.substr(2, type.find(type[0], 1) - 2));
  if (known == kTypes.end() || (type[1] == '>' && known->second.ends_with("longdouble"))) {
    throw UsageError(
        fmt::format("its type {} is not a float of 16 bits or more, an integer or bool",
                    Printable(Split(type, ",")[0].substr(0, 20))));
  }
  const std::string_view shape = ValueOf(header, "shape");
  if (!shape.starts_with('(') || !Contains(shape, ")"))
    throw UsageError("its header's shape is no tuple");
  StoredTensor tensor{.shape = ParseShape(shape.substr(0, shape.find(')') + 1)),
                      .byte_swapped = type[1] == '>',
                      .data = {owner, reinterpret_cast<const std::byte*>(body.data())}};
  tensor.strides = ContiguousStrides(tensor.shape);
  if (ValueOf(header, "fortran_order").starts_with("True")) {
    tensor.strides = ContiguousStrides(Shape(tensor.shape.rbegin(), tensor.shape.rend()));
    std::reverse(tensor.strides.begin(), tensor.strides.end());
  }
  tensor.SetType(known->second);
  const int64_t needed = tensor.Extent();
  if (needed != std::ssize(body)) {
    throw UsageError(fmt::format("it is {}: {}{} takes {} bytes, and {} follow the header",
                                 needed > std::ssize(body) ? "cut short" : "too long",
                                 Name(tensor.dtype), FormatShape(tensor.shape), needed,
                                 body.size()));
  }
  return tensor;
}

}  // namespace heddle
