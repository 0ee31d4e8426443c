#include "heddle/core/utf8.h"

#include <locale>

#include "heddle/core/text.h"

namespace heddle {
namespace {

using Converter = std::codecvt<char32_t, char, std::mbstate_t>;

// It converts between UTF-32 and UTF-8 in every locale.
const Converter& Utf8() { return std::use_facet<Converter>(std::locale::classic()); }

}  // namespace

size_t ValidUtf8Length(std::string_view text) {
  // The converter returns an int, so a longer text is measured in pieces.
  constexpr size_t kLongestPiece = 1 << 30;
  size_t length = 0;
  while (length < text.size()) {
    const std::string_view piece = text.substr(length, kLongestPiece);
    std::mbstate_t state{};
    const int valid = Utf8().length(state, piece.data(), piece.data() + piece.size(), piece.size());
    if (valid == 0) break;
    length += valid;
  }
  return length;
}

std::u32string DecodeUtf8(std::string_view text) {
  const std::string valid = ValidUtf8(text);
  std::u32string characters(valid.size(), 0);
  std::mbstate_t state{};
  const char* read = nullptr;
  char32_t* written = nullptr;
  Utf8().in(state, valid.data(), valid.data() + valid.size(), read, characters.data(),
            characters.data() + characters.size(), written);
  characters.resize(written - characters.data());
  return characters;
}

std::string EncodeUtf8(std::u32string_view characters) {
  std::string text(characters.size() * Utf8().max_length(), '\0');
  std::mbstate_t state{};
  const char32_t* read = nullptr;
  char* written = nullptr;
  Utf8().out(state, characters.data(), characters.data() + characters.size(), read, text.data(),
             text.data() + text.size(), written);
  text.resize(written - text.data());
  return text;
}

}  // namespace heddle
