#pragma once

#include <string>
#include <string_view>

namespace heddle {

inline constexpr std::string_view kUtf8ByteOrderMark = "\xef\xbb\xbf";

// How many bytes at the start of `text` are whole UTF-8 characters.
size_t ValidUtf8Length(std::string_view text);

// Each byte that is no part of a character becomes a question mark.
std::u32string DecodeUtf8(std::string_view text);
std::string EncodeUtf8(std::u32string_view characters);

}  // namespace heddle
