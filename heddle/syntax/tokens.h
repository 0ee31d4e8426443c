#pragma once

#include <cctype>
#include <string_view>
#include <vector>

#include "heddle/syntax/text.h"

namespace heddle::syntax {

inline bool IsWordByte(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) || c == '_' || (c & 0x80) != 0;
}

// Words, quoted strings and single other characters, for text of any language.
std::vector<Span> SplitIntoTokens(std::string_view text);

}  // namespace heddle::syntax
