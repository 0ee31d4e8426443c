#include "heddle/syntax/encoding.h"

#include <bit>

#include "heddle/core/text.h"

namespace heddle::syntax {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

std::string_view NewlineOf(std::string_view file) {
  if (!Contains(file, "\r") || Contains(ReplaceAll(file, "\r\n", ""), "\n")) return "\n";
  return Contains(file, "\n") ? "\r\n" : "\r";
}

}  // namespace

Encoding::Encoding(std::string_view file)
    : byte_order_mark_(file.starts_with(kByteOrderMark)),
      latin1_(ValidUtf8(file) != file),
      newline_(NewlineOf(file)),
      last_newline_(file.ends_with(newline_)) {}

std::string Encoding::Decode(std::string_view file) const {
  std::string text;
  for (const unsigned char byte : file.substr(byte_order_mark_ ? kByteOrderMark.size() : 0)) {
    if (latin1_ && byte >= 0x80) text += static_cast<char>(0xc0 | byte >> 6);
    text += static_cast<char>(latin1_ && byte >= 0x80 ? byte & 0xbf : byte);
  }
  text = ReplaceAll(text, newline_, "\n");
  return last_newline_ ? text : text + "\n";
}

std::string Encoding::Encode(std::string_view text) const {
  if (!last_newline_ && text.ends_with('\n')) text.remove_suffix(1);
  std::string file(byte_order_mark_ ? kByteOrderMark : "");
  for (size_t i = 0; i < text.size(); ++i) {
    const bool pair = latin1_ && (text[i] & 0xfe) == 0xc2 && i + 1 < text.size();
    file += pair ? static_cast<char>(text[i] << 6 | (text[i + 1] & 0x3f)) : text[i];
    if (pair) ++i;
  }
  return ReplaceAll(file, "\n", newline_);
}

}  // namespace heddle::syntax
