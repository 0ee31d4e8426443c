#include "heddle/syntax/encoding.h"

#include "heddle/core/text.h"
#include "heddle/core/utf8.h"

namespace heddle::syntax {
namespace {

std::string_view NewlineOf(std::string_view file) {
  if (!Contains(file, "\r") || Contains(ReplaceAll(file, "\r\n", ""), "\n")) return "\n";
  return Contains(file, "\n") ? "\r\n" : "\r";
}

// Latin-1's bytes are the first 256 characters of Unicode.
std::string FromLatin1(std::string_view bytes) {
  std::u32string characters;
  for (const unsigned char byte : bytes) characters += byte;
  return EncodeUtf8(characters);
}

// A character that Latin-1 lacks can only come from an edit, and stays UTF-8.
std::string ToLatin1(std::string_view text) {
  std::string bytes;
  for (const char32_t character : DecodeUtf8(text)) {
    if (character <= 0xff) {
      bytes += static_cast<char>(character);
    } else {
      bytes += EncodeUtf8({&character, 1});
    }
  }
  return bytes;
}

}  // namespace

Encoding::Encoding(std::string_view file)
    : byte_order_mark_(file.starts_with(kUtf8ByteOrderMark)),
      latin1_(ValidUtf8Length(file) != file.size()),
      newline_(NewlineOf(file)),
      last_newline_(file.ends_with(newline_)) {}

std::string Encoding::Decode(std::string_view file) const {
  if (byte_order_mark_) file.remove_prefix(kUtf8ByteOrderMark.size());
  const std::string text =
      ReplaceAll(latin1_ ? FromLatin1(file) : std::string(file), newline_, "\n");
  return last_newline_ ? text : text + "\n";
}

std::string Encoding::Encode(std::string_view text) const {
  if (!last_newline_ && text.ends_with('\n')) text.remove_suffix(1);
  std::string file(byte_order_mark_ ? kUtf8ByteOrderMark : "");
  file += latin1_ ? ToLatin1(text) : std::string(text);
  return ReplaceAll(file, "\n", newline_);
}

}  // namespace heddle::syntax
