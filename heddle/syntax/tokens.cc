#include "heddle/syntax/tokens.h"

namespace heddle::syntax {

std::vector<Span> SplitIntoTokens(std::string_view text) {
  std::vector<Span> tokens;
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    const char first = text[end++];
    if (std::isspace(static_cast<unsigned char>(first))) continue;
    while (IsWordByte(first) && end < text.size() && IsWordByte(text[end])) ++end;
    if (first == '"' || first == '\'') {
      size_t close = end;
      while (close < text.size() && text[close] != first && text[close] != '\n')
        close += text[close] == '\\' ? 2 : 1;
      if (close < text.size() && text[close] == first) end = close + 1;
    }
    tokens.push_back({begin, end});
  }
  return tokens;
}

}  // namespace heddle::syntax
